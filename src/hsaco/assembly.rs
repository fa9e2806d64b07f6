//! This file reads the kernels' figures from assembly: its block of metadata, and the directives of its descriptors.

use rustc_hash::FxHashMap;

use super::kernel::{Descriptor, Kernel, Program, target_in};
use super::metadata::Metadata;
use crate::Error;
use crate::binary::damaged;
use crate::target::amdgpu;

/// The directives of one descriptor, or those outside all of them, with their operands.
type Directives<'a> = FxHashMap<&'a str, &'a str>;

pub(crate) fn read_assembly(text: &str) -> Result<Program, Error> {
    let (outside, descriptors) = directives(text);
    if outside.contains_key(".amd_amdgpu_hsa_metadata") || outside.contains_key(".hsa_code_object_version") {
        return Err(Error::input("it is for code object version 2, and regroom reads version 3 and later"));
    }
    let metadata = metadata(text)?;
    let target = outside.get(".amdgcn_target").copied().or(metadata.target.as_deref());
    let target = target_in(target.ok_or_else(|| Error::input("it does not name its GPU; add `.amdgcn_target`"))?)?;
    let version = outside.get(".amdhsa_code_object_version").and_then(|version| version.parse().ok()).unwrap_or(3);

    let counted = amdgpu::allocations(text);
    let mut kernels = Vec::new();
    for entry in &metadata.kernels {
        let name = entry.name();
        let own =
            descriptors.get(name).ok_or_else(|| damaged(format!("`{}` has no descriptor", name.escape_debug())))?;
        let descriptor = Descriptor {
            reserved_registers: own.get(".amdhsa_next_free_vgpr").and_then(|operand| least_value(operand)),
            is_cu_mode: own.get(".amdhsa_workgroup_processor_mode") == Some(&"0"),
            vgprs: counted.get(name).and_then(|allocation| allocation.vgprs),
        };
        kernels.push(Kernel::new(entry, &descriptor, &target, version)?);
    }
    Ok(Program { target, kernels })
}

/// Returns the directives outside the descriptors, and those of each kernel's.
fn directives(text: &str) -> (Directives<'_>, FxHashMap<&str, Directives<'_>>) {
    let (mut outside, mut descriptors) = (Directives::default(), FxHashMap::<_, Directives<'_>>::default());
    let mut kernel = None;
    for line in text.lines().map(str::trim_start) {
        if ![".amd", ".hsa", ".end_amdhsa_kernel"].iter().any(|start| line.starts_with(start)) {
            continue;
        }
        let (name, operand) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let operand = match operand.trim().strip_prefix('"') {
            Some(quoted) => quoted.split('"').next(),
            None => operand.split(';').next().and_then(|operand| operand.split("//").next()).map(str::trim),
        };
        match (name, kernel) {
            (".amdhsa_kernel", _) => kernel = operand,
            (".end_amdhsa_kernel", _) => kernel = None,
            (_, Some(kernel)) => _ = descriptors.entry(kernel).or_default().insert(name, operand.unwrap_or_default()),
            (_, None) => _ = outside.insert(name, operand.unwrap_or_default()),
        }
    }
    (outside, descriptors)
}

/// Returns a number, or the number that ends `max(…, 65)`, as llc writes it for a kernel with callees.
fn least_value(expression: &str) -> Option<u32> {
    let last = expression.strip_prefix("max(").and_then(|rest| rest.strip_suffix(')')?.rsplit(',').next());
    last.unwrap_or(expression).trim().parse::<u16>().ok().map(u32::from)
}

fn metadata(text: &str) -> Result<Metadata, Error> {
    let starts = |directive: &'static str| move |line: &&str| line.trim_start().starts_with(directive);
    let lines: Vec<&str> = text.lines().collect();
    let Some(start) = lines.iter().position(starts(".amdgpu_metadata")) else {
        return Err(Error::input(
            "it has no `.amdgpu_metadata`, which holds the figures; it is cut short, or is not for amdgcn-amd-amdhsa",
        ));
    };
    let block = &lines[start + 1..];
    let end =
        block.iter().position(starts(".end_amdgpu_metadata")).ok_or_else(|| damaged("its metadata has no end"))?;

    // The empty lines give an error the line number of the whole file.
    let yaml = "\n".repeat(start + 1) + &block[..end].join("\n");
    // A library has more nodes than the parser expects of a document, but none has more than it has bytes.
    let most = yaml.len();
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! { max_events: 2 * most + 16, max_nodes: most + 16, max_total_scalar_bytes: 4 * most },
    };
    serde_saphyr::from_str_with_options(&yaml, options)
        .map_err(|error| damaged(format!("in the metadata, {}", error.to_string().replace(char::is_control, " "))))
}
