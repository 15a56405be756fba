"""How a melody is stored: an event for each sixteenth note, and the cues that precede it."""

HOLD, OFF, FIRST_PITCH = 0, 1, 2
LOWEST, HIGHEST = 48, 83
CLASSES = FIRST_PITCH + HIGHEST - LOWEST + 1
NOTHING = CLASSES  # the event before a melody starts

BARS_BACK = (1, 2, 4, 8)

LONGEST_BAR, STRENGTHS, PHRASE = 64, 12, 8

# Each cue is a whole number below its size here.
CUES = {
    "previous": CLASSES + 1,
    "second_previous": CLASSES + 1,
    **{f"event_{bars}": CLASSES + 1 for bars in BARS_BACK},  # that many bars before the next step
    **{f"repeat_{bars}": 2 for bars in BARS_BACK[:2]},  # the previous event was such a repeat
    **{f"run_{bars}": STRENGTHS for bars in BARS_BACK},  # for how many notes it has been
    "event_longest": CLASSES + 1,  # what followed the longest earlier match of the latest notes
    "run_longest": STRENGTHS,
    "event_similar": CLASSES + 1,  # what followed in the bar that is most like this one
    "likeness": STRENGTHS,
    "place": LONGEST_BAR,
    "bar_length": LONGEST_BAR,
    "bar_number": PHRASE,
    "pitch": CLASSES + 1,  # the last one started
}
