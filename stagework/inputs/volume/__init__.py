"""3-D scans."""
