"""The HTML page of `smid report`."""
