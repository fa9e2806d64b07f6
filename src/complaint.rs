//! What LLVM has said in failing, read once where its words arrive. Later stages ask this, and never a message.

use std::sync::LazyLock;

use regex::bytes::Regex;

#[derive(Clone, Debug, Default)]
pub(crate) struct Complaint {
    /// A run of llc has failed. Otherwise the complaint is that of a reader alone.
    pub is_llcs: bool,
    /// The module was rejected while it was being read, and not while it was being compiled.
    pub is_from_reader: bool,
    /// The machine verifier, which llc runs on all MIR that it reads, has rejected a function.
    pub is_from_verifier: bool,
    /// A newer GPU or version of PTX may have what llc lacks.
    pub may_lack_feature: bool,
    /// The major version of the LLVM that wrote the module, if the reader has named it.
    pub producer: Option<u32>,
    /// What llc has said of a kernel that takes more LDS than the GPU has.
    pub excess_of_lds: Option<String>,
    /// The command that fails in the same way.
    pub reproduction: Option<String>,
}

impl Complaint {
    pub fn of(words: &str) -> Self {
        static READER: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r":\d+:\d+: |Producer:|Unknown attribute|Invalid|cannot be verified|is not valid")
                .expect("valid pattern")
        });
        let excess = words.find("local memory (").and_then(|start| words[start..].lines().next());
        Self {
            is_from_reader: READER.is_match(words.as_bytes()),
            may_lack_feature: ["Cannot select", "PTX", "sm_", "support"].iter().any(|mark| words.contains(mark)),
            producer: producer_version(words.as_bytes()),
            excess_of_lds: excess.map(String::from),
            ..Self::default()
        }
    }
}

/// Returns the major version of the LLVM that `text` names as its producer.
pub(crate) fn producer_version(text: &[u8]) -> Option<u32> {
    static PRODUCER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?:clang version |LLVM version |Producer: 'LLVM)(\d+)").expect("valid pattern"));
    let found = PRODUCER.captures(text)?;
    str::from_utf8(&found[1]).ok()?.parse().ok()
}
