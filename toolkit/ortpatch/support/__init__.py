"""What any program needs: errors, files, child processes, progress and printing."""
