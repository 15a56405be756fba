"""Choose `model`, `lr` and `epochs` for an encoder from the size of the training split.

Only counts are used, never a timing, so every machine makes the same choice.
"""

from dataclasses import dataclass

_PASSES_IN_A_STEP = 3  # a backward pass costs about two forward passes
_FEWEST_EXAMPLES = 1000
_USUAL_WIDTH = 384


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
    """A task's limits on fine-tuning."""

    units: int  # the epochs add up to about this many
    fewest_epochs: int
    most_flops: float = float("inf")  # beyond this, the probe is chosen

    def epochs(self, work: Workload, most: int) -> int:
        return min(max(round(self.units / work.units), self.fewest_epochs), most)

    def choose(self, work: Workload, most_epochs: int) -> tuple[str, str]:
        """Return the model, and the reason for choosing it."""
        if work.pairs:
            return "finetune", "a frozen encoder cannot compare the words of two texts"
        if work.examples < _FEWEST_EXAMPLES:
            return (
                "probe",
                f"{work.examples:,} training examples are too few to gain by fine-tuning",
            )
        if _PASSES_IN_A_STEP * work.flops * self.epochs(work, most_epochs) > self.most_flops:
            return "probe", "fine-tuning would take long, and frozen features are usually close"
        return "finetune", f"{work.examples:,} training examples are enough to gain by it"


def adapted(work: Workload, is_number: bool, lr: float, batch_size: int) -> tuple[float, int]:
    """Adapt the learning rate and the batch size to the encoder and the data.

    A wider transformer needs a lower learning rate. So does regression, where every shift of the
    features moves the prediction. Pairs have more to learn, so they get more and larger steps.
    """
    lr /= 3 if is_number else 1
    lr *= min(1.0, _USUAL_WIDTH / (work.width or _USUAL_WIDTH))
    if work.pairs:
        lr, batch_size = 1.5 * lr, batch_size // 2
    return float(f"{lr:.2g}"), batch_size
