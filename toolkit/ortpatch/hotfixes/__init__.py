"""The hotfix: its library, its proof and its install. `ortpatch.hotfix` is taken by the public function."""
