"""Generate melodies as MIDI, by continuing a primer with sampling or beam search."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stagework import task
from stagework.config.params import validate
from stagework.core.errors import StageworkError, Unreadable
from stagework.music.melody.events import (
    CLASSES,
    HOLD,
    STEPS_PER_QUARTER,
    VELOCITY_OF_SAMPLES,
    Melody,
    listed_melody,
    melodies_of,
    notes_of,
)
from stagework.music.melody.models import EventModel, State
from stagework.music.melody.preprocessor import Memory
from stagework.music.melody.settings import Evaluate, Settings
from stagework.music.scores.read import read_score
from stagework.music.scores.score import (
    END,
    LONGEST,
    PITCH,
    START,
    VELOCITY,
    Part,
    Score,
    note_array,
    with_dynamics,
)
from stagework.music.scores.write_midi import write_midi
from stagework.sources.files import input_source, is_path

_TEMPO = 120


class Predictor(task.Predictor[Settings]):
    options = tuple(Evaluate.model_fields)

    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        if not isinstance(self.model, EventModel):
            raise StageworkError("this model carries no state, so it cannot generate.")
        if inputs is not None:
            options["primer"] = str(inputs) if is_path(inputs) else list(inputs)
        settings = validate(Evaluate, options)
        given = settings.primer
        if isinstance(given, str):
            input_source(given)  # raises if the path does not exist
        source = Path(given) if isinstance(given, str) else given
        primer, manner = read_primer(source, settings.metre)
        melodies = generate(self.model, primer, settings, self.device) if settings.count else []
        for number, melody in enumerate(melodies, 1):
            path = output / f"sample_{number}.mid"
            write_midi(path, as_score(melody, manner))
            yield {"id": [number], "output": [str(path)]}


@dataclass(frozen=True)
class Manner:
    """The primer as it was played. Its continuation keeps its instrument, loudness and so on."""

    name: str = "Melody"
    program: int = 0
    velocity: int = VELOCITY_OF_SAMPLES
    tempos: list[tuple[float, float]] = field(default_factory=lambda: [(0, _TEMPO)])
    key: int | None = None
    metres: dict[float, tuple[int, int]] = field(default_factory=dict)  # by the steps of a bar
    notes: np.ndarray = field(default_factory=lambda: note_array([]))  # of a score
    steps: int = 0  # how many events those notes stand for
    pitches: tuple[int, ...] = ()  # of a list, since events hold only three octaves


def _manner_of(score: Score, primer: Melody, key: int | None) -> Manner:
    part, offset = score.pitched[0], primer.start / STEPS_PER_QUARTER
    notes = with_dynamics(part.notes, score.dynamics).copy()
    start, end = notes[0, START], notes[:, END].max()
    tempo = [_TEMPO, *(tempo for time, tempo in score.tempos if time <= start)][-1]
    changes = [(time - offset, tempo) for time, tempo in score.tempos if start < time < end]
    notes[:, :2] = np.maximum(notes[:, :2] - offset, 0)
    return Manner(
        part.name or Manner.name,
        part.program or 0,
        round(np.median(notes[:, VELOCITY])),
        [(0, tempo), *changes],
        key,
        {_bar_steps(beats, unit): (beats, unit) for _, beats, unit in score.metres},
        notes,
        len(primer.events),
    )


def _signature(metre: str | None) -> tuple[int, int]:
    beats, unit = map(int, (metre or "4/4").split("/"))
    return beats, unit


def _bar_steps(beats: int, unit: int) -> float:
    return 4 * STEPS_PER_QUARTER * beats / unit


def read_primer(primer: Path | list[int], metre: str | None = None) -> tuple[Melody, Manner]:
    """Read a score's first pitched part, or a list of pitches with -2 for hold and -1 for off."""
    signature = _signature(metre)
    if isinstance(primer, list):
        bars = _bars_after(np.empty((0, 2), int), len(primer), metre)
        pitches = tuple(pitch for pitch in primer if pitch >= 0)
        manner = Manner(metres={_bar_steps(*signature): signature}, pitches=pitches)
        return listed_melody(np.array(primer, int), bars), manner
    try:
        score = read_score(primer)
    except Unreadable as error:
        raise StageworkError(f"the primer {primer} cannot be read: {error}.") from None
    if not score.pitched:
        raise StageworkError(f"the primer {primer} has no pitched notes.")
    score = replace(score, metres=[(0, *signature)]) if metre else score
    start = score.pitched[0].notes[0, START]
    key = [None, *(int(key) for time, key in score.keys if time <= start)][-1]
    melody = next(melodies_of(score, 2 * STEPS_PER_QUARTER * LONGEST, key, whole=True))
    return melody, _manner_of(score, melody, key)


def _bars_after(bars: np.ndarray, steps: int, metre: str | None) -> np.ndarray:
    """Extend `bars` in its last metre, or else in this one, to `steps` in all."""
    place, length = bars[-1] if len(bars) else (-1, int(_bar_steps(*_signature(metre))))
    more = (place + 1 + np.arange(steps - len(bars))) % length
    return np.concatenate([bars, np.stack([more, np.full_like(more, length)], 1)])


def _proposals(
    log_probabilities: np.ndarray, settings: Evaluate, rng: np.random.Generator
) -> np.ndarray:
    """Choose each beam's candidate events: all at temperature 0, and otherwise sampled ones."""
    if not settings.temperature:
        return np.ones(log_probabilities.shape, bool)
    noise = rng.gumbel(size=(min(settings.beam, 2), *log_probabilities.shape))
    drawn = (log_probabilities + settings.temperature * noise).argmax(-1)
    return (drawn[..., None] == np.arange(CLASSES)).any(0)


@torch.no_grad()
def generate(
    model: EventModel, primer: Melody, settings: Evaluate, device: torch.device
) -> list[Melody]:
    """Generate `count` melodies of `length` steps, counting the primer's."""
    if len(primer.events) >= settings.length:
        raise StageworkError(
            f"the primer has {len(primer.events)} steps, so length must be above that."
        )
    rng = np.random.default_rng(settings.seed)
    count, beam = settings.count, settings.beam
    bars = _bars_after(primer.bars, settings.length, settings.metre)
    events = np.zeros((count * beam, settings.length), np.uint8)
    totals = np.where(np.arange(beam) == 0, 0.0, -np.inf) + np.zeros((count, 1))
    memory = Memory(count * beam)
    state: State = []
    model.eval()
    for step, (place, length) in enumerate(bars):
        cues = memory.cues(np.full(len(events), place), np.full(len(events), length))
        logits, state = model.advance(torch.from_numpy(cues)[:, None].to(device), state)
        if step < len(primer.events):
            events[:, step] = primer.events[step]
        else:
            log_probabilities = logits[:, 0].log_softmax(1).cpu().numpy().reshape(count, beam, -1)
            allowed = _proposals(log_probabilities, settings, rng)
            scores = np.where(allowed, totals[..., None] + log_probabilities, -np.inf)
            scores = scores.reshape(count, -1)
            best = np.argsort(-scores, 1, kind="stable")[:, :beam]
            totals = np.take_along_axis(scores, best, 1)
            parents = (best // CLASSES + beam * np.arange(count)[:, None]).ravel()
            events = events[parents]
            events[:, step] = best.ravel() % CLASSES
            memory.keep(parents)
            state = [part[torch.from_numpy(parents).to(device)] for part in state]
        memory.push(events[:, step], np.full(len(events), place == length - 1))
    return [Melody(best_of_beam, bars, primer.shift) for best_of_beam in events[::beam]]


def as_score(melody: Melody, manner: Manner) -> Score:
    """Turn a melody into a score in its primer's key and metre."""
    lengths = melody.bars[:, 1]
    metres = []
    for step in np.flatnonzero(np.diff(lengths, prepend=0)).tolist():
        steps_a_beat = next(steps for steps in (4, 2, 1) if lengths[step] % steps == 0)
        simplest = int(lengths[step]) // steps_a_beat, 16 // steps_a_beat
        metres.append((step / STEPS_PER_QUARTER, *manner.metres.get(lengths[step], simplest)))
    new_events = np.where(np.arange(len(melody.events)) < manner.steps, HOLD, melody.events)
    made = notes_of(new_events, melody.shift, manner.velocity)
    made[: len(manner.pitches), PITCH] = manner.pitches
    part = Part(manner.name, manner.program, note_array(np.concatenate([manner.notes, made])))
    keys = [] if manner.key is None else [(0.0, manner.key)]
    return Score([part], manner.tempos, metres, keys=keys)
