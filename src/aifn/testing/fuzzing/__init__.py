"""Generated calls that look for crashes, hangs and results that break their schema."""
