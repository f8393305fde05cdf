from aliquot.cli.start import main

main()
