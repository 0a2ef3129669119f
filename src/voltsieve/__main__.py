from voltsieve.cli import main

main()
