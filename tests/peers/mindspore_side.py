import numpy as np
from mindspore import dataset
from mindspore.dataset import text, transforms, vision

inputs = np.load("inputs.npz")
normalize = vision.Normalize((0.5, 0.4, 0.3), (0.2, 0.25, 0.3))
operations = {
    "chain": transforms.Compose([vision.Rescale(1 / 255, 0.1), normalize, vision.HWC2CHW()]),
    "centre": vision.CenterCrop(24),
    "padded": vision.RandomCrop(40, 4),
    "larger": vision.Resize(48),
}
outputs = {name: list(map(operation, inputs["images"])) for name, operation in operations.items()}


def read_column(data):
    return [row[0] for row in data.create_tuple_iterator(num_epochs=1, output_numpy=True)]


outputs["cifar"] = read_column(dataset.Cifar10Dataset("bin", "train", shuffle=False))
rows = [np.array(line) for line in inputs["texts"]]  # under NumPy 2, it fails on plain strings
texts = dataset.GeneratorDataset(rows, ["text"], shuffle=False)
tokens = texts.map(text.PythonTokenizer(str.split))
outputs["ids"] = read_column(tokens.map(text.Lookup(text.Vocab.from_dataset(tokens))))
np.savez("outputs.npz", **outputs)
