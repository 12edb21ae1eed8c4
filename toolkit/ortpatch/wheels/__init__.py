"""ORT binaries: download, read, repair, graft and repack."""
