"""Texts with labelled spans, from CoNLL columns and from the exports of annotation tools."""
