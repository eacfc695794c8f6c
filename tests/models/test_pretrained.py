import numpy as np
import pytest
from helpers import build_network_from_config, create_tinted_images
from PIL import Image

from cifar10.config import load_config
from cifar10.models.initial_weights import load_initial_weights
from cifar10.models.pretrained import compute_bicubic_matrix


def test_reduced_resolution_matches_backbone_built_at_that_size(pretrained_weights):
    pretrained_weights["embeddings.position_embeddings"] = np.float32(
        np.arange(384) % 5 * np.ones((1, 10, 1))
    )
    images, head_kernel, logits = create_tinted_images(4)[0], np.float32(np.eye(384, 3)), []
    for size, stages in ((56, [{"size": 16, "until": 1}]), (28, [])):
        config = load_config(
            "custom.yaml", [("model.options.size", size), ("train.resolutions", stages)]
        )
        network = build_network_from_config(config, 3, None)
        arrays = network.backbone.convert_weights(pretrained_weights, network.model)
        load_initial_weights(network.model, arrays, "the fixture")
        network.model.get_layer("head").kernel.assign(head_kernel)
        logits.append(network.low_resolution.get(16, network).model(images))
    np.testing.assert_allclose(*logits, atol=1e-4)


@pytest.mark.parametrize(("input_size", "output_size"), [(32, 98), (37, 7)])
def test_bicubic_resampling_matches_pillow(input_size, output_size):
    row = np.random.default_rng(0).random((1, input_size), np.float32)
    expected = Image.fromarray(row).resize((output_size, 1), Image.Resampling.BICUBIC)
    np.testing.assert_allclose(
        row @ compute_bicubic_matrix(input_size, output_size), expected, atol=1e-5
    )
