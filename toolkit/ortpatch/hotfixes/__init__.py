"""The hotfix. The package cannot have that name, which is the public function's."""
