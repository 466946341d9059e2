from tests.soak.runs import main

main()
