"""The labels that a user keeps beside their images, as spreadsheets, editors and labelling tools really save them."""

SCENES, FACTORS, MASKS = "labels.jsonl", "factors.csv", "masks.npz"
