//! The names and line offsets by which LLVM finds a count in a sample profile.

use callsite_profile::names::clone_suffix;
use callsite_profile::{InstanceId, SourceLine, Symbol, SymbolTables};

/// LLVM's `LineLocation`: a line's offset from the declaration of its function, and the base discriminator.
pub type Key = (u16, u32);

/// Identifies an instance. The first element names the outermost function, and each further element is an inlined call
/// with the name of its callee.
pub type Path<'p> = Vec<(Key, &'p str)>;

/// Extracts the base discriminator. LLVM also packs a duplication factor and a copy ID into DWARF's discriminator.
///
/// The lowest bit is set if the base is 0. Otherwise the base has 5 bits, or 12 if the flag after those 5 is set.
fn base_discriminator(packed: u32) -> u32 {
    match packed >> 1 {
        _ if packed & 1 == 1 => 0,
        rest if rest & 0x20 != 0 => (rest >> 1) & 0xfe0 | rest & 0x1f,
        rest => rest & 0x1f,
    }
}

/// Extracts the duplication factor, which says how many iterations of the source one run of an unrolled or vectorised
/// instruction stands for. It follows the base, in the same encoding.
pub fn duplication_factor(packed: u32) -> u32 {
    let base_bits = match packed {
        _ if packed & 1 == 1 => 1,
        _ if packed & 0x40 != 0 => 14,
        _ => 7,
    };
    base_discriminator(packed >> base_bits).max(1)
}

pub fn key(
    tables: &SymbolTables,
    symbol: &Symbol,
    instance: InstanceId,
    at: SourceLine,
    discriminator: u32,
) -> Option<Key> {
    let declared = tables.functions[tables.function_of(&symbol.instances[instance])].declared.line?;
    Some((at.line?.get().wrapping_sub(declared.get()) as u16, base_discriminator(discriminator)))
}

/// The path of an instance, or `None` if the format cannot express it.
pub fn path<'p>(tables: &'p SymbolTables, symbol: &Symbol, mut instance: InstanceId) -> Option<Path<'p>> {
    let mut path = Vec::new();
    loop {
        let instantiation = &tables.instantiations[symbol.instances[instance].instantiation];
        let function = &tables.functions[instantiation.function];
        let name = instantiation.linkage_name.as_ref().unwrap_or(&function.name);
        let name = name.strip_suffix(clone_suffix(name)).unwrap_or(name).split(".llvm.").next()?;
        // The format has no way to quote a name.
        if function.declared.line.is_none() || name.contains(|c: char| c.is_whitespace() || c.is_control()) {
            return None;
        }
        let Some(site) = symbol.instances[instance].inlined_at else {
            path.push(((0, 0), name));
            path.reverse();
            return Some(path);
        };
        // A call without a line has line 0, and LLVM computes its offset from that.
        let declared = tables.functions[tables.function_of(&symbol.instances[site.caller])].declared.line?;
        let key_of_line_0 =
            (0u32.wrapping_sub(declared.get()) as u16, base_discriminator(site.discriminator));
        path.push((
            key(tables, symbol, site.caller, site.at, site.discriminator).unwrap_or(key_of_line_0),
            name,
        ));
        instance = site.caller;
    }
}

#[test]
fn a_discriminator_holds_a_base_and_a_duplication_factor() {
    // The cases are: no base, 1, 31, 32 in the long form, no base with a duplication factor of 2, and 3 with that
    // factor.
    assert_eq!([0, 2, 62, 0xc0, 0b1001, 6 | 4 << 7].map(base_discriminator), [0, 1, 31, 32, 0, 3]);
    assert_eq!([0, 2, 62, 0xc0, 0b1001, 6 | 4 << 7].map(duplication_factor), [1, 1, 1, 1, 2, 2]);
}
