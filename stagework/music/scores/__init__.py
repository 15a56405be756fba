"""Music in MIDI, MusicXML and ABC, and its piano rolls and melodies."""
