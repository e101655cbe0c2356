//! The loops of a symbol's machine code. A loop is a set of blocks that can all reach one another,
//! and its inner loops are what still can once the edges to its header are cut. Where one block
//! dominates the set, this gives the natural loops. It also gives those that have several ways in,
//! as jump threading and computed `goto` leave them.

use super::Code;
use super::blocks::Blocks;
use crate::arch::{Flow, VectorUse};
use petgraph::graph::DiGraph;
use rustc_hash::FxHashMap;

/// Among up to this many ways in, one is picked as the header. With more, they all are.
const FEW_ENTRIES: usize = 4;
const DEEPEST: usize = 64;

pub struct Loops {
    /// Each after the one around it.
    pub loops: Vec<Loop>,
    /// For each instruction, the innermost loop that it is in.
    pub innermost: Vec<Option<usize>>,
    /// Whether all the flow was recovered.
    pub is_whole: bool,
}

pub struct Loop {
    pub parent: Option<usize>,
    /// The first instruction of its header.
    pub header: usize,
    /// Its instructions outside its inner loops.
    pub own: Vec<usize>,
    /// Of those, the jumps that decide whether it goes round again.
    pub controls: Vec<usize>,
    pub vector_bits: u32,
}

impl Loops {
    pub fn of(code: &Code) -> Self {
        let blocks = Blocks::of(code);
        let mut predecessors = vec![Vec::new(); blocks.successors.len()];
        for (block, successors) in blocks.successors.iter().enumerate() {
            successors.iter().for_each(|successor| predecessors[*successor].push(block));
        }
        let mut found = Self {
            loops: Vec::new(),
            innermost: vec![None; code.instructions.len()],
            is_whole: blocks.is_whole,
        };
        let everything: Vec<usize> = (0..blocks.successors.len()).collect();
        let mut waiting = Vec::from_iter(
            cycles(&blocks, &everything, &[]).into_iter().rev().map(|members| (members, None, 1)),
        );
        while let Some((members, parent, depth)) = waiting.pop() {
            let headers = headers(&blocks, &predecessors, &members);
            let inner = if depth < DEEPEST { cycles(&blocks, &members, &headers) } else { Vec::new() };
            let is_own = |block: &usize| inner.iter().all(|inner| inner.binary_search(block).is_err());
            let own: Vec<usize> = members.iter().copied().filter(is_own).collect();

            let number = found.loops.len();
            let instructions = |blocks_of: &[usize]| {
                Vec::from_iter(blocks_of.iter().flat_map(|block| blocks.instructions[*block].clone()))
            };
            let header = instructions(&headers)
                .first()
                .copied()
                .or(instructions(&members).first().copied())
                .unwrap_or(0);
            let controls = controls(code, &blocks, &members, &own, &headers);
            let own = instructions(&own);
            for index in &own {
                found.innermost[*index] = Some(number);
            }
            found.loops.push(Loop { parent, header, vector_bits: vector_bits(code, &own), own, controls });
            waiting.extend(inner.into_iter().rev().map(|members| (members, Some(number), depth + 1)));
        }
        found
    }
}

/// The sets of `members` that form cycles without an edge to a header, each in order.
fn cycles(blocks: &Blocks, members: &[usize], headers: &[usize]) -> Vec<Vec<usize>> {
    let mut graph = DiGraph::<usize, ()>::new();
    let nodes: FxHashMap<usize, _> = members.iter().map(|block| (*block, graph.add_node(*block))).collect();
    for block in members {
        let kept = blocks.successors[*block].iter().filter(|next| headers.binary_search(next).is_err());
        for next in kept.filter_map(|next| nodes.get(next)) {
            graph.add_edge(nodes[block], *next, ());
        }
    }
    let components = petgraph::algo::kosaraju_scc(&graph).into_iter();
    let cyclic = components.filter(|nodes| nodes.len() > 1 || graph.contains_edge(nodes[0], nodes[0]));
    let mut cycles: Vec<Vec<usize>> =
        cyclic.map(|nodes| nodes.into_iter().map(|node| graph[node]).collect()).collect();
    cycles.iter_mut().for_each(|cycle| cycle.sort_unstable());
    cycles.sort_unstable();
    cycles
}

fn headers(blocks: &Blocks, predecessors: &[Vec<usize>], members: &[usize]) -> Vec<usize> {
    // Padding and exception handlers are not reached from the entry, and are no way in.
    let enters = |from: &usize, block: usize| {
        members.binary_search(from).is_err() && (blocks.reached[*from] || !blocks.reached[block])
    };
    let is_entry = |block: &usize| {
        *block == blocks.entry || predecessors[*block].iter().any(|from| enters(from, *block))
    };
    let entries: Vec<usize> = members.iter().copied().filter(is_entry).collect();
    match entries.len() {
        0 => members[..1].to_vec(),
        // To cut at the header of an inner loop would lose that loop.
        2..=FEW_ENTRIES => Vec::from_iter(
            entries.into_iter().rev().max_by_key(|entry| cycles(blocks, members, &[*entry]).len()),
        ),
        _ => entries,
    }
}

/// The conditional jumps that leave the loop or go back to its header. Failing those, any jump back.
fn controls(code: &Code, blocks: &Blocks, members: &[usize], own: &[usize], headers: &[usize]) -> Vec<usize> {
    let deciding = |is_conditional: bool| {
        let decides =
            |next: &usize| headers.contains(next) || is_conditional && members.binary_search(next).is_err();
        let blocks_deciding = own.iter().filter(|block| blocks.successors[**block].iter().any(decides));
        let lasts = blocks_deciding.filter_map(|block| blocks.instructions[*block].clone().next_back());
        Vec::from_iter(lasts.filter(|last| {
            matches!(code.instructions[*last].instruction.flow(), Flow::Branch(_)) == is_conditional
        }))
    };
    let conditional = deciding(true);
    if conditional.is_empty() { deciding(false) } else { conditional }
}

/// A loop that only moves vectors is vector code if that is much of what it does. Scalar code moves
/// structures that way too.
fn vector_bits(code: &Code, own: &[usize]) -> u32 {
    let instructions = || own.iter().map(|index| &code.instructions[*index].instruction);
    let (mut arithmetic, mut transfers, mut scalar) = (Vec::new(), Vec::new(), 0);
    for instruction in instructions() {
        match instruction.vector_use() {
            VectorUse::Arithmetic(bits) => arithmetic.push(bits),
            VectorUse::Transfer(bits) => transfers.push(bits),
            VectorUse::Scalar => scalar += 1,
            VectorUse::None => {}
        }
    }
    let has_call = instructions().any(|instruction| instruction.flow() == Flow::Call);
    let only_moves = scalar == 0 && !has_call && transfers.len() * 5 >= own.len();
    // A few packed instructions in a long scalar body, such as a conversion from u64, do not make it one.
    let one_in = if has_call { 4 } else { 16 };
    let computes =
        (arithmetic.len() + transfers.len()) * one_in >= own.len() && arithmetic.len() * 2 > scalar;
    let widest = |bits: &[u32]| bits.iter().copied().max();
    widest(&arithmetic).filter(|_| computes).or(widest(&transfers).filter(|_| only_moves)).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use callsite_profile::{InstanceId, JumpTable, Piece, References, SourceLine, Span, Symbol, Target};
    use proptest::prelude::*;

    fn symbol(code: &[u8], references: References) -> Symbol {
        let span = Span {
            bytes: code.len() as u64,
            instance: InstanceId(0),
            at: SourceLine::default(),
            discriminator: 0,
        };
        let pieces = vec![Piece { address: 0, code: code.to_vec(), spans: vec![span] }];
        Symbol { pieces, references, ..Symbol::default() }
    }

    /// The innermost loop of each instruction, the parent of each loop, and whether that is all.
    fn found(code: &[u8], references: References) -> (String, Vec<Option<usize>>, bool) {
        let loops = Loops::of(&Code::of(&symbol(code, references)));
        let innermost = loops
            .innermost
            .iter()
            .map(|number| number.map_or("-".to_owned(), |number| number.to_string()))
            .collect();
        (innermost, loops.loops.iter().map(|each| each.parent).collect(), loops.is_whole)
    }

    #[test]
    fn loops_nest() {
        // nop; outer: nop; inner: nop; jne inner; jne outer; ret
        assert_eq!(
            found(b"\x90\x90\x90\x75\xfd\x75\xfa\xc3", References::default()),
            ("-0110-".into(), vec![None, Some(0)], true)
        );
    }

    #[test]
    fn a_second_way_into_the_inner_loop_loses_neither() {
        // je inner; outer: nop; inner: nop; jne inner; jne outer; ret
        assert_eq!(
            found(b"\x74\x01\x90\x90\x75\xfd\x75\xfa\xc3", References::default()),
            ("-0110-".into(), vec![None, Some(0)], true)
        );
    }

    #[test]
    fn a_loop_through_a_switch_needs_its_table_and_the_others_do_not() {
        // top: jmp rax; case: nop; jmp top; other: nop; jne other; ret
        let code = b"\xff\xe0\x90\xeb\xfb\x90\x75\xfd\xc3";
        let jump_tables = vec![JumpTable { jumps: vec![0], destinations: vec![2, 5] }];
        assert_eq!(
            found(code, References { jump_tables, ..References::default() }),
            ("00011-".into(), vec![None, None], true)
        );
        assert_eq!(found(code, References::default()), ("---00-".into(), vec![None], false));
    }

    #[test]
    fn data_that_is_jumped_over_does_not_swallow_the_code_after_it() {
        // top: jmp over; .byte 0xe8; over: nop; nop; nop; jne top; ret
        assert_eq!(found(b"\xeb\x01\xe8\x90\x90\x90\x75\xf8\xc3", References::default()).0, "0-0000-");
    }

    #[test]
    fn a_call_that_never_returns_closes_no_loop() {
        // top: call 0x100; jmp top
        let code = b"\xe8\xfb\0\0\0\xeb\xf9";
        let calling = |returns| References {
            targets: vec![Target { address: 0x100, name: "f".into(), offset: 0, returns }],
            ..References::default()
        };
        assert_eq!((found(code, calling(true)).0, found(code, calling(false)).0), ("00".into(), "--".into()));
    }

    proptest! {
        #![proptest_config(callsite_profile::testing::seeded())]
        #[test]
        fn any_bytes_give_loops_that_nest(code in prop::collection::vec(prop_oneof![any::<u8>(), Just(0x75), 0xe0..=0xff_u8], 0..200)) {
            let symbol = symbol(&code, References::default());
            let decoded = Code::of(&symbol);
            prop_assert_eq!(decoded.instructions.iter().flat_map(|placed| placed.bytes).copied().collect::<Vec<_>>(), code);
            let loops = Loops::of(&decoded);
            for (number, each) in loops.loops.iter().enumerate() {
                prop_assert!(each.parent < Some(number) && each.own.iter().all(|index| loops.innermost[*index] == Some(number)));
            }
        }
    }
}
