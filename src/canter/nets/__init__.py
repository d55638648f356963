"""Parts of networks that agents share."""
