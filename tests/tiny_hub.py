"""Tiny, randomly initialised models of the hub's classes, saved as local folders."""

import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers, processors

LAYERS = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = LAYERS | {"image_size": 24, "patch_size": 8}
WORDS = ["[pad]", "[unk]", "a", "red", "blue", "green", "floor", "wall", "thing", "[end]"]
TEXT = LAYERS | {
    "vocab_size": 10,
    "max_position_embeddings": 8,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 9,
}
CROPPED = {"size": {"shortest_edge": 24}, "crop_size": {"height": 24, "width": 24}}


def save(kind, folder, **sizes):
    text, vision = TEXT | sizes, VISION | sizes
    if kind == "dinov2":
        model, processor = hf.Dinov2Model(hf.Dinov2Config(**vision)), hf.BitImageProcessorPil(**CROPPED)
    elif kind == "clip":
        model = hf.CLIPModel(hf.CLIPConfig(text_config=text, vision_config=vision, projection_dim=12))
        processor = hf.CLIPImageProcessorPil(**CROPPED)
    else:
        model = hf.SiglipModel(hf.SiglipConfig(text_config=text, vision_config=vision))
        processor = hf.SiglipImageProcessorPil(size={"height": 24, "width": 24})
    words = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "[unk]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing(single="$A [end]", special_tokens=[("[end]", 9)])
    for each in model, processor, hf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[pad]"):
        each.save_pretrained(folder)
    return str(folder)
