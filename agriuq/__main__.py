from agriuq.cli import main

main()
