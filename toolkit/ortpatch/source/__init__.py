"""ORT source trees: checkout, patches, the pin and dependencies."""
