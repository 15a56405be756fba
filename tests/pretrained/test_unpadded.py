"""An encoder that skips its padding, against transformers' own pass."""

import pytest
import torch

from stagework.pretrained.model import add_lora
from stagework.pretrained.network import load_network
from stagework.pretrained.unpadded import gains_by_unpadding, unpadded_states
from tests.encoders import write_encoder


@pytest.mark.parametrize(
    ("kind", "lora"), [("bert", False), ("bert", True), ("roberta", False), ("multilingual", False)]
)
def test_states_and_gradients_equal_the_plain_ones(tmp_path, kind, lora):
    write_encoder(kind, tmp_path / kind)
    network = load_network(tmp_path / kind)
    torch.manual_seed(0)
    if lora:
        add_lora(network, 2)
    trained = [own for own in network.parameters() if own.requires_grad]
    for own in trained:
        own.data += 0.1 * torch.randn_like(own)  # or a low-rank update would be zero
    mask = torch.arange(9) < torch.tensor([[9], [1], [4], [7]])
    ids, weights = torch.randint(5, 20, mask.shape) * mask, torch.randn(int(mask.sum()), 16)
    assert gains_by_unpadding(network, mask)
    assert not gains_by_unpadding(network, mask[:1])

    def with_gradients(states):
        return states[mask], *torch.autograd.grad((states[mask] * weights).sum(), trained)

    torch.testing.assert_close(
        with_gradients(unpadded_states(network, mask, input_ids=ids)),
        with_gradients(network(ids, mask).last_hidden_state),
        atol=1e-4,
        rtol=1e-4,
    )
