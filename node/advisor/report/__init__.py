"""The self-contained HTML page of `roadword report`."""
