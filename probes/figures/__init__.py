"""Drawing: the shared style, the figures of one run, and trees as text, SVG or TikZ."""
