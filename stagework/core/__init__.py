"""What every stage needs: settings, errors, messages and file helpers."""
