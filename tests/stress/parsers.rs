use limiter_tests::fuzz::TARGETS;

#[test]
fn the_seeds_and_findings_of_the_fuzzer_break_no_parser() {
    for (name, check) in TARGETS {
        let directory = format!("{}/fuzz/inputs/{name}", env!("CARGO_MANIFEST_DIR"));
        let inputs: Vec<_> = std::fs::read_dir(directory).unwrap().flatten().collect();
        assert!(!inputs.is_empty(), "{name} has no seeds");
        for input in inputs {
            println!("{}", input.path().display());
            check(&std::fs::read(input.path()).unwrap());
        }
    }
}
