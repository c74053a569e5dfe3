import sys
from dataclasses import replace

import numpy as np
import pytest
import tiny_hub
import torch
from conftest import STORED
from PIL import Image
from torch.nn.functional import normalize

import probvc
from probvc import InputError, generators, inference
from probvc.config import HubConfig, HubTraining, TextTraining, VCTConfig, VCTTraining
from probvc.hub import HubEncoder
from probvc.inference.vct.text import read_prompt
from probvc.nn.vct.embeddings import Components
from probvc.plots.grids import to_picture
from probvc.training import train


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    torch.manual_seed(0)
    return {kind: tiny_hub.save(kind, tmp_path_factory.mktemp(kind)) for kind in ("clip", "siglip", "dinov2")}


@pytest.fixture(scope="module")
def rooms():
    return probvc.data.load("room", "validation").images(range(4))


@pytest.mark.parametrize("kind", ["clip", "siglip"])
@torch.no_grad()
def test_embeddings_are_those_of_the_models_own_pipeline(encoders, kind):
    encoder, x = HubEncoder(encoders[kind], 2), probvc.data.load("room", "test", 24).images(range(3))
    processor, words = (
        each.from_pretrained(encoders[kind]) for each in (tiny_hub.hf.AutoImageProcessor, tiny_hub.hf.AutoTokenizer)
    )
    prompts = ["a red floor", "blue"]
    theirs = encoder.network(
        **processor([to_picture(image) for image in x], return_tensors="pt"),
        **words(prompts, padding="max_length", max_length=8, return_tensors="pt"),
    )
    torch.testing.assert_close(encoder.images(x)[:, 0], theirs.image_embeds, atol=1e-4, rtol=0)
    torch.testing.assert_close(encoder.texts(prompts), theirs.text_embeds, atol=1e-5, rtol=0)
    assert encoder.patches(x).shape == (3, theirs.text_embeds.shape[1], 3, 3)
    assert encoder.texts(["a " * 100]).isfinite().all()


def test_an_image_is_embedded_once_for_each_encoder(encoders, rooms, monkeypatch, cache):
    first = HubEncoder(encoders["siglip"], 2).images(rooms[:3])
    again, seen = HubEncoder(encoders["siglip"], 2), []
    monkeypatch.setattr(again, "_encode", lambda x, encode=again._encode: seen.append(len(x)) or encode(x))
    assert torch.equal(again.images(rooms.flip(0))[1:], first.flip(0)) and seen == [1]
    assert [HubEncoder(encoders["dinov2"], grid).images(rooms).shape[1] for grid in (1, 3)] == [1, 9]
    (cache / "embeddings.sqlite").write_bytes(b"damaged" * 100)
    with pytest.raises(InputError, match="Delete it"):
        again.images(rooms)


def test_components_are_white_and_toward_is_the_conditional_mean():
    features, direction = torch.randn(4000, 5) @ torch.randn(5, 5) + 3, torch.randn(5)
    components = Components(5, 5)
    components.fit(features)
    white, along = components(features), features @ direction
    torch.testing.assert_close(white.T.cov(), torch.eye(5), atol=0.01, rtol=0)
    slope = np.polyfit((along - along.mean()) / along.std(), white, 1)[0]
    np.testing.assert_allclose(components.toward(direction), slope, atol=0.01)


@pytest.mark.parametrize("kind", ["clip", "dinov2"])
def test_a_hub_encoder_is_the_image_tokenizer_and_is_not_stored(encoders, kind, tmp_path):
    model = HubConfig(encoder=encoders[kind], image_size=32, grid=2, concepts=4, hidden=20, width=12)
    config = HubTraining(model=model, steps=6, batch_size=5, embedded=8)
    run, x = train(config, tmp_path), torch.rand(3, 3, 32, 32)
    loaded = probvc.load(tmp_path).guide
    torch.testing.assert_close(loaded(x), run.guide(x))
    assert loaded(x).std(0).max() > 0.01
    assert not {id(each) for each in loaded.encoder.network.parameters()} & {id(each) for each in loaded.parameters()}
    with pytest.raises(InputError, match="--preset text"):
        inference.draw_text(loaded, "red")


@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_text_draws_and_edits_one_concept(encoders, kind, rooms, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("probvc.inference.vct.text._LEAST_FIT", -1)  # a random encoder grounds nothing
    config = TextTraining(model=HubConfig(encoder=encoders[kind]), steps=3, embedded=16)
    train(config, tmp_path / "run")
    guide, teacher = probvc.load(tmp_path / "run").guide, probvc.load("vct-room").guide
    torch.testing.assert_close(guide.encode_pixels(rooms), teacher(rooms))
    assert not torch.equal(inference.draw_text(guide, "red"), inference.draw_text(guide, "a blue wall"))

    wanted, tokens = teacher(rooms).detach(), guide.groups()[2]
    wanted[:, tokens] = read_prompt(guide, "a red floor").tokens[:, tokens]
    torch.testing.assert_close(inference.edit_by_text(guide, rooms, "a red floor", 2), teacher.model.decode(wanted))
    to_picture(rooms[0]).save(image := tmp_path / "room.png")
    assert (
        cli("edit", tmp_path / "run", image, "--text", "a red floor", "--swap", 2, "--out", tmp_path / "a.png")[0] == 0
    )
    written = np.asarray(Image.open(tmp_path / "a.png"), float)
    np.testing.assert_allclose(written, to_picture(teacher.model.decode(wanted)[0]), atol=1)
    assert cli("sample", tmp_path / "run", "--text", "red", "--count", 3, "--out", tmp_path / "b.png")[0] == 0
    assert "empty" in cli("edit", tmp_path / "run", image, "--text", " ", "--out", tmp_path / "a.png")[2]


def test_a_prompt_picks_the_concept_in_its_place_and_the_value_that_fits(encoders, monkeypatch):
    """Two concepts can be red, a third lies in the same place but cannot, and the prompt names the second's place."""
    guide = probvc.guides.TextGuide(probvc.models.VCTModel(HubConfig(encoder=encoders["siglip"], concepts=4)))
    red, floor, wall, other, small = torch.eye(16)[:5]
    guide.choices.normal_()
    guide.effects[:] = other
    guide.effects[0, 5] = guide.effects[1, 7] = red
    guide.regions[:] = torch.stack([wall, floor, 1.02 * floor, other])
    for place, concept, choice in (floor, 1, 7), (wall, 0, 5):
        monkeypatch.setattr(guide.encoder, "texts", lambda _, place=place: normalize((red + place)[None]))
        wish = read_prompt(guide, "anything")
        assert wish.concept == concept and torch.equal(wish.tokens[0, concept], guide.choices[choice, concept])
    monkeypatch.setattr(guide.encoder, "texts", lambda _: normalize((small + floor + 0.2 * red)[None]))
    for refused in (
        lambda: inference.draw_text(guide, "a small floor"),
        lambda: inference.edit_by_text(guide, torch.rand(1, 3, 64, 64), "a small floor", concepts=1),
    ):
        with pytest.raises(InputError, match="no concept of this run fits the prompt 'a small floor'"):
            refused()


def test_each_misuse_of_an_encoder_is_named(encoders, tmp_path, monkeypatch, cli):
    for config, cause in [
        (TextTraining(model=HubConfig(encoder=encoders["dinov2"])), "reads no text"),
        (TextTraining(teacher="rich-digits"), "needs a vct run"),
        (TextTraining(teacher=str(STORED / "format-1/vct")), "no longer trained"),
        (HubTraining(model=HubConfig(encoder=str(tmp_path))), "cannot load"),
    ]:
        with pytest.raises(InputError, match=cause):
            train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()
    monkeypatch.setitem(sys.modules, "transformers", None)
    status, _, message = cli("train", "vct", "--model.encoder", tmp_path, "--out", tmp_path / "run")
    assert status == 2 and "probvc[hub]" in message


class Thumbnails(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(40.0))

    def encode(self, images):
        return self.gain * torch.nn.functional.avg_pool2d(images, 8).flatten(2).mT

    def decode(self, tokens):
        return torch.nn.functional.interpolate((tokens / self.gain).mT.unflatten(-1, (2, 2)), 16)


def test_any_frozen_generator_can_be_the_image_tokenizer(tmp_path, monkeypatch):
    monkeypatch.setattr(generators, "_registered", {})
    generators.register("thumbnails", generator := Thumbnails())
    model = VCTConfig(generator="thumbnails", image_size=16, grid=2, concepts=3, hidden=16)
    config = VCTTraining(model=model, steps=150, batch_size=16)
    run, x = train(config, tmp_path / "run"), probvc.data.load("room", "test", 16).images(range(16))
    wanted = generator.decode(generator.encode(x))
    assert (run.model.decode(run.guide(x)) - wanted).square().mean() < 0.25 * wanted.var(0).mean()
    assert generator.gain == 40 and not any("gain" in name for name in run.model.state_dict())
    torch.testing.assert_close(probvc.load(tmp_path / "run").guide(x), run.guide(x))
    with pytest.raises(InputError, match=r"\[2, 16, features\], not \[2, 4, 3\]"):
        train(replace(config, model=replace(model, grid=4)), tmp_path / "other")
    with pytest.raises(InputError, match="encode and decode"):
        generators.register("nothing", object())
    generators._registered.clear()
    with pytest.raises(InputError, match="no generator named 'thumbnails'"):
        probvc.load(tmp_path / "run")


@torch.no_grad()
def test_a_masked_autoencoder_gives_every_patch_in_order_from_bin_weights(tmp_path):
    hf, x = tiny_hub.hf, torch.rand(2, 3, 24, 24)
    network = hf.ViTMAEModel(hf.ViTMAEConfig(**tiny_hub.VISION)).eval()
    network.config.save_pretrained(tmp_path)
    hf.ViTImageProcessorPil(size={"height": 24, "width": 24}).save_pretrained(tmp_path)
    torch.save(network.state_dict(), tmp_path / "pytorch_model.bin")
    network.config.mask_ratio = 0.0
    shuffled = network(2 * x - 1)
    expected = shuffled.last_hidden_state[:, 1:].take_along_dim(shuffled.ids_restore[..., None], 1)
    torch.testing.assert_close(HubEncoder(str(tmp_path), 3).images(x), expected, atol=1e-4, rtol=0)


def test_an_encoder_of_no_fixed_size_or_with_missing_weights_is_refused(tmp_path):
    hf = tiny_hub.hf
    flexible = hf.Siglip2Model(hf.Siglip2Config(text_config=tiny_hub.TEXT, vision_config=tiny_hub.LAYERS))
    for each in flexible, hf.Siglip2ImageProcessorPil():
        each.save_pretrained(tmp_path / "naflex")
    with pytest.raises(InputError, match="fixed resolution"):
        HubEncoder(str(tmp_path / "naflex"), 2)
    hf.Dinov2Config(**tiny_hub.VISION | {"num_hidden_layers": 2}).save_pretrained(tiny_hub.save("dinov2", tmp_path))
    with pytest.raises(InputError, match="its weights lack"):
        HubEncoder(str(tmp_path), 2)


def test_by_default_an_evaluation_embeds_fewer_images_than_training_does(encoders, tmp_path, monkeypatch):
    model = HubConfig(encoder=encoders["dinov2"], image_size=32, grid=2, concepts=4, hidden=20, width=12)
    run, embedded = train(HubTraining(model=model, steps=2, batch_size=5, embedded=8), tmp_path / "run"), []
    shape = run.guide.encoder.shape
    monkeypatch.setattr(run.guide.encoder, "images", lambda x: embedded.append(len(x)) or torch.randn(len(x), *shape))
    assert probvc.evaluate(run, quick=True)["images"] == 750
    assert sum(embedded) < min(HubTraining.embedded, TextTraining.embedded)
