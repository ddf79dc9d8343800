"""The parts of importance sampling: runs, their estimates, histograms and the verdict."""
