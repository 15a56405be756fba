"""The layout of orchestration's columns, which the scores' readers write and the models read."""

PITCHES = 128
SPAN_EDGES = [1, 2, 3, 5, 9, 17, 33]  # frames
SPANS = 2 * (len(SPAN_EDGES) + 1)  # the kinds of span: sounding or silent, and how long
WINDOWS = (1, 4, 16, 64)  # quarters
HEIGHTS = 2 * len(WINDOWS)  # the first columns of the texture, which are pitches in octaves
LOUDNESS = slice(HEIGHTS, HEIGHTS + len(WINDOWS) + 2)  # 0 in a score without dynamics
TEXTURES = HEIGHTS + 5 * (len(WINDOWS) + 2) + 4
