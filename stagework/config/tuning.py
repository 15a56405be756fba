"""Choose `model`, `lr` and `epochs` for an encoder from `effort` and the training split's size.

Only counts are used, never a timing, so every machine makes the same choice.
"""

from dataclasses import dataclass
from typing import Literal

Effort = Literal["quick", "standard", "best"]
EPOCH_FACTORS: dict[Effort, float] = {"quick": 0.5, "standard": 1, "best": 2}

_PASSES_IN_A_STEP = 3  # a backward pass costs about two forward passes
_FEWEST_EXAMPLES = {"standard": 1000, "best": 200}
_LONG_TEXT, _FEWEST_LONG_TEXTS = 256, 5000  # tokens; examples
_USUAL_WIDTH = 384
_TOKENS_IN_A_BATCH = 8192
_MOST_FLOPS_FOR_THREE_SEEDS = 100e12  # of one forward pass


@dataclass(frozen=True)
class Workload:
    """The size of the training split, as `normalise` measured it."""

    examples: int
    units: int  # tokens, or images
    flops: float  # of one forward pass over it
    pairs: bool
    width: int | None  # of a transformer's layers


@dataclass(frozen=True)
class Tuning:
    """A task's limits on fine-tuning with the standard effort."""

    units: int  # the epochs add up to about this many
    fewest_epochs: int
    most_flops: float = float("inf")  # beyond this, the probe is chosen

    def epochs(self, work: Workload, most: int) -> int:
        return min(max(round(self.units / work.units), self.fewest_epochs), most)

    def choose(self, work: Workload, most_epochs: int, effort: Effort) -> tuple[str, str]:
        """Return the network, and the reason for choosing it."""
        count = f"{work.examples:,} training examples are"
        if effort == "quick":
            return "probe", "effort is quick"
        if work.pairs:
            return "finetune", "a frozen encoder cannot compare the words of two texts"
        if work.examples < _FEWEST_EXAMPLES[effort]:
            return "probe", f"{count} too few to gain by fine-tuning"
        is_long = work.units > _LONG_TEXT * work.examples and work.examples < _FEWEST_LONG_TEXTS
        flops = _PASSES_IN_A_STEP * work.flops * self.epochs(work, most_epochs)
        if effort == "standard" and (is_long or flops > self.most_flops):
            return "probe", "fine-tuning would take long for a small gain (effort: best does it)"
        return "finetune", f"{count} enough to gain by it"


def best_seeds(work: Workload | None) -> int:
    """Return how many networks the best effort trains."""
    return 2 if work and work.flops > _MOST_FLOPS_FOR_THREE_SEEDS else 3


def adapted(work: Workload, is_number: bool, lr: float, batch_size: int) -> tuple[float, int]:
    """Adapt the learning rate and the batch size to the encoder and the data.

    A wider transformer needs a lower learning rate. So does regression, where every shift of the
    features moves the prediction. Pairs have more to learn, so they get more and larger steps.
    """
    lr /= 3 if is_number else 1
    lr *= min(1.0, _USUAL_WIDTH / (work.width or _USUAL_WIDTH))
    if work.pairs:
        lr, batch_size = 1.5 * lr, batch_size // 2
    fitting = max(_TOKENS_IN_A_BATCH * work.examples // work.units, 4)
    return float(f"{lr:.2g}"), min(batch_size, fitting)
