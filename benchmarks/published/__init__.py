"""Published models, each as a file of equations, with the answers that their sources give."""
