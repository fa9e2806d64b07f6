//! Profilers' spellings against symbols. Those of Nsight are as NVIDIA's `cu++filt` and `ncu` print them.

use super::{Detail, Match, Matcher, Patterns, is_named, unique_name};

/// Each symbol, and the ways to spell it in full. Most have a neighbour that differs in one thing.
const SPELLINGS: &[(&str, &[&str])] = &[
    ("_Z4fluxPf", &["flux(float*)", "flux(float *)", "flux(float*) [clone .kd]", "_Z4fluxPf.kd"]),
    ("_Z4fluxPKf", &["flux(float const*)", "flux(const float *)"]),
    ("_Z4fluxPKPf", &["flux(float* const*)", "flux(float *const *)"]),
    ("_ZN2ns4fluxEPf", &["ns::flux(float *)"]),
    ("_ZN12_GLOBAL__N_14fluxEPf", &["(anonymous namespace)::flux(float*)", "<unnamed>::flux(float *)"]),
    ("_Z4tileILi128ELb0EEvv", &["void tile<128, false>()", "void tile<(int)128, (bool)0>()", "tile<128,false>"]),
    ("_Z4tileILi128ELb1EEvv", &["void tile<128, true>()", "void tile<(int)128, (bool)1>(void)"]),
    ("_Z4tileILj128ELb1EEvv", &["void tile<128u, true>()", "void tile<(unsigned int)128, (bool)1>()"]),
    ("_Z4tileILin12ELb1EEvv", &["void tile<-12, true>()", "void tile<(int)-12, (bool)1>()"]),
    ("_Z4copyIfEvPKT_PS0_", &["void copy<float>(float const*, float*)", "void copy<float>(const T1 *, T1 *)"]),
    ("_Z4copyIfEvPKT_Pi", &["void copy<float>(float const*, int*)", "void copy<float>(const T1 *, int *)"]),
    ("_Z4copyIPKfEvPKT_PS2_", &["void copy<const float *>(const T1 *, T1 *)"]),
    ("_Z4packIJifEEvDpT_", &["void pack<int, float>(int, float)", "void pack<int, float>(T1...)"]),
    ("_Z4packIJEEviDpT_", &["void pack<>(int)", "void pack<>(int, T1...)"]),
    ("_Z4eachIZ4mainEUliE_EvT_", &["void each<main::[lambda(int) (instance 1)]>(T1)"]),
    (
        "_Z4eachIZ4mainEUliE0_EvT_",
        &[
            "void each<main::[lambda(int) (instance 2)]>(T1)",
            "void each<main::{lambda(int)#2}>(main::{lambda(int)#2})",
            "void each<main::'lambda0'(int)>(main::'lambda0'(int))",
        ],
    ),
    (
        "_Z4eachIZZN2at3runIfEEvT_ENKUlvE_clEvEUlfE_EvS2_",
        &[
            "void each<void at::run<float>(T1)::[lambda() (instance 1)]::operator ()() const::[lambda(float) (instance 1)]>(T1)",
        ],
    ),
    (
        "_Z5applyIXadL_ZN14_INTERNAL_a_cu3addEffEEfEvPT0_",
        &["void apply<&add, float>(T2 *)", "void apply<&(_INTERNAL_a_cu::add(float, float)), float>(float*)"],
    ),
    (
        "_ZN8__main__4polyB2v1B2cwEx",
        &["__main__::poly[abi:v1][abi:cw](long long)", "__main__::poly[abi:v1,cw](long long)"],
    ),
    ("_ZN8__main__4polyB2v2B2cwEx", &["__main__::poly[abi:v2,cw](long long)"]),
    ("_ZN2ns4gemmINS_4TileELNS_4KindE2EEEvNT_6ParamsE", &["void ns::gemm<ns::Tile, (ns::Kind)2>(T1::Params)"]),
    ("_Z4eachIKZ4mainEUlfE_EvT_", &["void each<const main::[lambda(float) (instance 1)]>(T1)"]),
    ("_Z4eachIZ4mainEUlT_E_EvS0_", &["void each<main::[lambda(T1) (instance 1)]>(T1)"]),
    ("_Z3fewILi1EENSt9enable_ifIXltT_Li3EEvE4typeEv", &["std::enable_if<T1<(int)3, void>::type few<(int)1>()"]),
    (
        "_Z4manyILi4EEvPNSt9enable_ifIXgtT_Li2EEfE4typeE",
        &["void many<(int)4>(std::enable_if<T1>(int)2, float>::type *)"],
    ),
    ("triton_add", &["triton_add", "triton_add.kd"]),
];

fn symbols() -> impl Iterator<Item = &'static str> + Clone {
    SPELLINGS.iter().map(|(symbol, _)| *symbol)
}

#[test]
fn a_full_name_finds_its_symbol_and_no_other() {
    let all = Matcher::new(symbols().chain(symbols()));
    for (symbol, names) in SPELLINGS {
        let others = Matcher::new(symbols().filter(|other| other != symbol));
        for name in *names {
            assert_eq!(all.find(name, None, Detail::Full), Match::One(symbol), "{name}");
            assert_eq!(others.find(name, None, Detail::Full), Match::None, "{name}");
            assert!(is_named(symbol, name), "{name}");
        }
    }
}

#[test]
fn a_shortened_name_finds_all_that_it_may_stand_for() {
    let all = Matcher::new(symbols());
    let find = |name| all.find(name, None, Detail::Shortened);
    assert_eq!(find("void gemm<Tile, 2>(Params)"), Match::One("_ZN2ns4gemmINS_4TileELNS_4KindE2EEEvNT_6ParamsE"));
    assert_eq!(find("void tile<128, 0>()"), Match::One("_Z4tileILi128ELb0EEvv"));
    assert_eq!(find("poly[v2,cw](long long)"), Match::One("_ZN8__main__4polyB2v2B2cwEx"));
    assert_eq!(find("unnamed>::flux(float *)"), Match::One("_ZN12_GLOBAL__N_14fluxEPf"));
    assert_eq!(find("void tile<128, 1>()"), Match::Ambiguous(vec!["_Z4tileILi128ELb1EEvv", "_Z4tileILj128ELb1EEvv"]));
    assert_eq!(
        find("flux(float *)"),
        Match::Ambiguous(vec!["_Z4fluxPf", "_ZN12_GLOBAL__N_14fluxEPf", "_ZN2ns4fluxEPf"])
    );
    assert_eq!(find("void gemm<Tile, 3>(Params)"), Match::None);

    let local = "_Z1kIN1a12_GLOBAL__N_11TEEvv";
    assert_eq!(Matcher::new([local]).find("void k<unnamed>::T>()", None, Detail::Shortened), Match::One(local));
}

#[test]
fn only_a_symbol_tells_kernels_of_one_name_apart() {
    let (one, other) = ("_ZN15_GLOBAL__N_a_cu1kEv", "_ZN15_GLOBAL__N_b_cu1kEv");
    let both = Matcher::new([one, other]);
    assert_eq!(both.find("<unnamed>::k()", None, Detail::Full), Match::Ambiguous(vec![one, other]));
    assert_eq!(both.find("k", None, Detail::Full), Match::Ambiguous(vec![one, other]));
    let found =
        [Detail::Full, Detail::Shortened].map(|detail| Matcher::new([one]).find("k", None, detail) == Match::One(one));
    assert_eq!(found, [false, true]);
    assert_eq!(both.find("<unnamed>::k()", Some(other), Detail::Full), Match::One(other));
    assert_eq!(Matcher::new([one]).find("<unnamed>::k()", Some(other), Detail::Full), Match::None);
}

#[test]
fn patterns_in_any_spelling() {
    let cases: &[(&str, &[&str])] = &[
        ("tile<(int)128, *", &["_Z4tileILi128ELb0EEvv", "_Z4tileILi128ELb1EEvv"]),
        ("void tile<(int)12, *", &[]),
        ("tile<*,false>", &["_Z4tileILi128ELb0EEvv"]),
        ("*(bool)0>", &["_Z4tileILi128ELb0EEvv"]),
        ("tile<*(bool)1*", &["_Z4tileILi128ELb1EEvv", "_Z4tileILj128ELb1EEvv", "_Z4tileILin12ELb1EEvv"]),
        ("t?le<128u,*>", &["_Z4tileILj128ELb1EEvv"]),
        ("void tile<(int)-12, *>()", &["_Z4tileILin12ELb1EEvv"]),
        ("copy<const float *>", &["_Z4copyIPKfEvPKT_PS2_"]),
        ("copy<const float*", &["_Z4copyIPKfEvPKT_PS2_"]),
        ("copy<float *>", &[]),
        ("copy<*>(*, int *)", &["_Z4copyIfEvPKT_Pi"]),
        ("apply<&add, *", &["_Z5applyIXadL_ZN14_INTERNAL_a_cu3addEffEEfEvPT0_"]),
        ("each<*[lambda(int) (instance 2)]>", &["_Z4eachIZ4mainEUliE0_EvT_"]),
        ("gemm<Tile,2*", &["_ZN2ns4gemmINS_4TileELNS_4KindE2EEEvNT_6ParamsE"]),
        ("gemm<ns::Tile, (ns::Kind)2*", &["_ZN2ns4gemmINS_4TileELNS_4KindE2EEEvNT_6ParamsE"]),
        ("poly[v2,*", &["_ZN8__main__4polyB2v2B2cwEx"]),
        ("<unnamed>::flux", &["_ZN12_GLOBAL__N_14fluxEPf"]),
        ("flux(const float *)", &["_Z4fluxPKf"]),
    ];
    for (pattern, expected) in cases {
        assert_eq!(symbols().filter(|symbol| is_named(symbol, pattern)).collect::<Vec<_>>(), *expected, "{pattern}");
    }

    let names = SPELLINGS.iter().flat_map(|(_, names)| names.iter());
    let patterns: Vec<&str> = cases.iter().map(|(pattern, _)| pattern).chain(names).copied().collect();
    let together = Patterns::new(patterns.iter().map(|&pattern| pattern.into()).collect()).unwrap();
    for symbol in symbols() {
        let alone: Vec<usize> = (0..patterns.len()).filter(|&index| is_named(symbol, patterns[index])).collect();
        assert_eq!(together.matching(symbol), alone, "{symbol}");
    }
}

#[test]
fn a_pasted_name_reaches_no_neighbour() {
    let (outer, inner) = ("_ZN1a1fEPf", "_ZN1a6detail1fEPf");
    assert!(
        is_named(outer, "a::f(float*)") && !is_named(inner, "a::f(float*)") && is_named(inner, "detail::f(float *)")
    );
    let instances = ["_Z1kIPfEvv", "_Z1kIfEvv", "_Z1kI6float4Evv"];
    assert_eq!(instances.map(|symbol| is_named(symbol, "k<float*>")), [true, false, false]);
    assert_eq!(instances.map(|symbol| is_named(symbol, "k<float*")), [true; 3]);
}

#[test]
fn a_static_kernel_of_relocatable_code_has_its_source_name() {
    let symbol = "__nv_static_25__816e4d1b_4_n_cu_57753366__Z4statPf";
    assert!(is_named(symbol, "stat"));
    assert_eq!(Matcher::new([symbol]).find("stat(float *)", None, Detail::Full), Match::One(symbol));
}

#[test]
fn an_entrys_name_matches_one_kernel_wherever_the_project_lies() {
    for symbol in symbols() {
        let name = unique_name(symbol, symbols());
        assert_eq!(symbols().filter(|other| is_named(other, &name)).collect::<Vec<_>>(), [symbol], "{name}");
    }
    let long = "k".repeat(70);
    let anonymous = format!("_ZN19_GLOBAL__N__c98294b70{long}Ev");
    assert_eq!(unique_name(&anonymous, symbols()), format!("(anonymous namespace)::{long}"));
}

#[test]
fn a_name_that_is_cut_short_or_nested_without_end_is_no_other_kernel() {
    let all = Matcher::new(symbols());
    for (symbol, names) in SPELLINGS {
        for name in names.iter().filter(|name| name.ends_with(')')) {
            for length in 0..name.len() {
                let found = all.find(&name[..length], None, Detail::Full);
                assert!(!matches!(found, Match::One(other) if other != *symbol), "{}", &name[..length]);
            }
        }
    }
    let deep = format!("{}int{}", "tile<".repeat(20_000), ">".repeat(20_000));
    assert_eq!(all.find(&deep, None, Detail::Full), Match::None);
    assert!(!is_named("_Z4tileILi128ELb0EEvv", &deep));
}

#[test]
#[ignore = "needs REGROOM_SYMBOLS and REGROOM_DEMANGLER"]
fn names_from_another_demangler_find_no_wrong_symbol() {
    let variable = |name| std::env::var(name).expect(name);
    let listed = std::fs::read_to_string(variable("REGROOM_SYMBOLS")).unwrap();
    let symbols: Vec<&str> = listed.lines().collect();
    let all = Matcher::new(symbols.iter().copied());

    let mut counts = std::collections::BTreeMap::new();
    for symbols in symbols.chunks(100) {
        let printed = std::process::Command::new(variable("REGROOM_DEMANGLER")).args(symbols).output().unwrap().stdout;
        let names: Vec<&str> = str::from_utf8(&printed).unwrap().lines().collect();
        assert_eq!(names.len(), symbols.len());
        for (name, symbol) in names.into_iter().zip(symbols) {
            let outcome = match all.find(name, None, Detail::Full) {
                Match::One(found) if found == *symbol => "found",
                Match::Ambiguous(found) if found.contains(symbol) => "ambiguous",
                Match::None => "not found",
                wrong => panic!("{name} is {symbol}, and not {wrong:?}"),
            };
            *counts.entry(outcome).or_insert(0) += 1;
        }
    }
    println!("{counts:?}");
    assert!(counts.contains_key("found"));
}
