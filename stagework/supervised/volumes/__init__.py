"""Segment or classify 3-D scans."""
