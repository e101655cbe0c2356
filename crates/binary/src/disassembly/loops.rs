//! Finding the loops in a symbol's machine code.
//!
//! A loop is a strongly connected component of the control-flow graph. Its inner loops are the components that remain
//! once the edges to its header are removed. Where one block dominates the component, this gives the natural loops.
//! It also gives irreducible loops, which have several entries and come from jump threading or a computed `goto`.

use super::Code;
use super::blocks::ControlFlowGraph;
use crate::arch::{Flow, VectorUse};
use petgraph::graph::DiGraph;
use rustc_hash::FxHashMap;

/// If a loop has up to this many entries, one of them is chosen as its header. If it has more, all are headers.
const MAX_HEADER_CANDIDATES: usize = 4;
const MAX_DEPTH: usize = 64;

/// Instructions are identified by their index in [`Code::instructions`], and loops by their index in `loops`.
pub struct Loops {
    /// Each loop comes after the loop that contains it.
    pub loops: Vec<Loop>,
    /// For each instruction, the innermost loop that contains it.
    pub innermost: Vec<Option<usize>>,
    /// Whether the whole control flow was recovered. If not, loops may be missing.
    pub is_complete: bool,
}

pub struct Loop {
    pub parent: Option<usize>,
    /// The first instruction of its header block.
    pub header: usize,
    /// Whether every iteration passes through that block. An irreducible loop can have several headers.
    pub has_one_header: bool,
    /// Its instructions that are not in an inner loop.
    pub own: Vec<usize>,
    /// The jumps in `own` that decide whether there is another iteration.
    pub controls: Vec<usize>,
    /// The width of its vector instructions, or 0 if it is scalar.
    pub vector_bits: u32,
    /// Whether the width is a multiple of `vector_bits` that depends on the CPU, as it is for arm64's SVE.
    pub is_scalable: bool,
}

impl Loops {
    pub fn of(code: &Code) -> Self {
        let graph = ControlFlowGraph::of(code);
        let mut predecessors = vec![Vec::new(); graph.successors.len()];
        for (block, successors) in graph.successors.iter().enumerate() {
            for successor in successors {
                predecessors[*successor].push(block);
            }
        }
        let instructions_in = |blocks: &[usize]| {
            Vec::from_iter(blocks.iter().flat_map(|block| graph.instructions[*block].clone()))
        };

        let (mut loops, mut innermost) = (Vec::new(), vec![None; code.instructions.len()]);
        let all_blocks: Vec<usize> = (0..graph.successors.len()).collect();
        let outermost = cyclic_components(&graph, &all_blocks, &[]);
        // Each element has the blocks of a loop, its parent and its depth.
        let mut pending = Vec::from_iter(outermost.into_iter().rev().map(|blocks| (blocks, None, 1)));
        while let Some((blocks, parent, depth)) = pending.pop() {
            let headers = headers(&graph, &predecessors, &blocks);
            let inner =
                if depth < MAX_DEPTH { cyclic_components(&graph, &blocks, &headers) } else { Vec::new() };
            let is_own = |block: &usize| inner.iter().all(|inner| inner.binary_search(block).is_err());
            let own_blocks: Vec<usize> = blocks.iter().copied().filter(is_own).collect();

            // A header that is a jump table has no instructions.
            let first_instruction = |blocks: &[usize]| instructions_in(blocks).first().copied();
            let header = first_instruction(&headers).or_else(|| first_instruction(&blocks)).unwrap_or(0);
            let controls = controlling_jumps(code, &graph, &blocks, &own_blocks, &headers);
            let (number, own) = (loops.len(), instructions_in(&own_blocks));
            for index in &own {
                innermost[*index] = Some(number);
            }
            let has_one_header = matches!(headers[..], [only] if !graph.instructions[only].is_empty());
            let vector_bits = vector_bits(code, &own);
            let is_scalable = vector_bits > 0
                && own.iter().any(|index| code.instructions[*index].instruction.uses_scalable_vectors());
            loops.push(Loop { parent, header, has_one_header, vector_bits, is_scalable, own, controls });
            pending.extend(inner.into_iter().rev().map(|blocks| (blocks, Some(number), depth + 1)));
        }
        Self { loops, innermost, is_complete: graph.is_complete }
    }
}

/// The strongly connected components among `blocks` that contain a cycle, when the edges to `headers` are ignored.
/// All lists of blocks are sorted.
fn cyclic_components(graph: &ControlFlowGraph, blocks: &[usize], headers: &[usize]) -> Vec<Vec<usize>> {
    let mut subgraph = DiGraph::<usize, ()>::new();
    let mut nodes = FxHashMap::default();
    for block in blocks {
        nodes.insert(*block, subgraph.add_node(*block));
    }
    for block in blocks {
        let successors = graph.successors[*block].iter().filter(|next| headers.binary_search(next).is_err());
        for next in successors.filter_map(|next| nodes.get(next)) {
            subgraph.add_edge(nodes[block], *next, ());
        }
    }
    let mut components = Vec::new();
    for component in petgraph::algo::kosaraju_scc(&subgraph) {
        if component.len() > 1 || subgraph.contains_edge(component[0], component[0]) {
            let mut blocks = Vec::from_iter(component.into_iter().map(|node| subgraph[node]));
            blocks.sort_unstable();
            components.push(blocks);
        }
    }
    components.sort_unstable();
    components
}

/// Chooses the header blocks of the loop that consists of `blocks`.
fn headers(graph: &ControlFlowGraph, predecessors: &[Vec<usize>], blocks: &[usize]) -> Vec<usize> {
    // Padding and exception handlers are unreachable from the entry point, so their edges do not count as entries.
    let enters = |from: &usize, block: usize| {
        blocks.binary_search(from).is_err() && (graph.is_reachable[*from] || !graph.is_reachable[block])
    };
    let is_entry =
        |block: &usize| *block == graph.entry || predecessors[*block].iter().any(|from| enters(from, *block));
    let entries: Vec<usize> = blocks.iter().copied().filter(is_entry).collect();
    match entries.len() {
        0 => blocks[..1].to_vec(),
        // Choosing the header of an inner loop would lose that loop, so the entry that keeps the most is chosen.
        2..=MAX_HEADER_CANDIDATES => {
            let inner_loops = |entry: &usize| cyclic_components(graph, blocks, &[*entry]).len();
            Vec::from_iter(entries.into_iter().rev().max_by_key(inner_loops))
        }
        _ => entries,
    }
}

/// The conditional branches that leave the loop or go back to its header. If there are none, this returns the last
/// instruction of each block that goes back to the header.
fn controlling_jumps(
    code: &Code,
    graph: &ControlFlowGraph,
    blocks: &[usize],
    own_blocks: &[usize],
    headers: &[usize],
) -> Vec<usize> {
    let (mut conditional, mut unconditional) = (Vec::new(), Vec::new());
    for block in own_blocks {
        let Some(last) = graph.instructions[*block].clone().next_back() else { continue };
        let successors = &graph.successors[*block];
        let goes_back = successors.iter().any(|next| headers.contains(next));
        let leaves = successors.iter().any(|next| blocks.binary_search(next).is_err());
        let is_conditional = matches!(code.instructions[last].instruction.flow(), Flow::Branch(_));
        if is_conditional && (goes_back || leaves) {
            conditional.push(last);
        } else if goes_back {
            unconditional.push(last);
        }
    }
    if conditional.is_empty() { unconditional } else { conditional }
}

/// The vector width of a loop with the instructions `own`, or 0 if it is scalar.
fn vector_bits(code: &Code, own: &[usize]) -> u32 {
    let (mut arithmetic, mut transfers, mut scalar, mut has_call) = (Vec::new(), Vec::new(), 0, false);
    for instruction in own.iter().map(|index| &code.instructions[*index].instruction) {
        has_call |= instruction.flow() == Flow::Call;
        match instruction.vector_use() {
            VectorUse::Arithmetic(bits) => arithmetic.push(bits),
            VectorUse::Transfer(bits) => transfers.push(bits),
            VectorUse::Scalar => scalar += 1,
            VectorUse::None => {}
        }
    }
    let is_at_least_one_in = |count: usize, one_in: usize| count * one_in >= own.len();
    // A few packed instructions in a long scalar body, such as a conversion from `u64`, do not make a vector loop.
    let is_vector_arithmetic =
        is_at_least_one_in(arithmetic.len() + transfers.len(), if has_call { 4 } else { 16 })
            && arithmetic.len() * 2 > scalar;
    // Scalar code copies structures with vector moves too, so moves alone count only if they are much of the loop.
    let is_vector_copy = scalar == 0 && !has_call && is_at_least_one_in(transfers.len(), 5);
    match (arithmetic.into_iter().max(), transfers.into_iter().max()) {
        (Some(bits), _) if is_vector_arithmetic => bits,
        (_, Some(bits)) if is_vector_copy => bits,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use callsite_profile::{
        Architecture, InstanceId, JumpTable, Piece, References, SourceLine, Span, Symbol, Target,
    };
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

    /// The innermost loop of each instruction, the parent of each loop, and whether the graph is complete.
    fn found(code: &[u8], references: References) -> (String, Vec<Option<usize>>, bool) {
        let loops = Loops::of(&Code::decode(Some(Architecture::X86_64), &symbol(code, references)));
        let innermost = loops
            .innermost
            .iter()
            .map(|number| number.map_or("-".to_owned(), |number| number.to_string()))
            .collect();
        (innermost, loops.loops.iter().map(|each| each.parent).collect(), loops.is_complete)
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

    #[test]
    fn code_of_another_architecture_is_not_decoded_as_x86() {
        // On x86-64 this would be a loop: top: nop; jne top; ret
        let symbol = symbol(b"\x90\x75\xfd\xc3", References::default());
        assert!(Loops::of(&Code::decode(Some(Architecture::Aarch64), &symbol)).loops.is_empty());
        let code = Code::decode(None, &symbol);
        assert!(code.instructions.is_empty());
        assert_eq!(
            code.no_decoder.unwrap().to_string(),
            "the profile does not say which architecture this code is for"
        );
        let loops = Loops::of(&code);
        assert!(loops.loops.is_empty() && !loops.is_complete);
        assert_eq!(Code::decode(None, &Symbol::default()).no_decoder, None);
    }

    proptest! {
        #![proptest_config(callsite_profile::testing::seeded())]
        #[test]
        fn any_bytes_give_loops_that_nest(code in prop::collection::vec(prop_oneof![any::<u8>(), Just(0x75), 0xe0..=0xff_u8], 0..200)) {
            let symbol = symbol(&code, References::default());
            let decoded = Code::decode(Some(Architecture::X86_64), &symbol);
            prop_assert_eq!(decoded.instructions.iter().flat_map(|located| located.bytes).copied().collect::<Vec<_>>(), code);
            let loops = Loops::of(&decoded);
            for (number, each) in loops.loops.iter().enumerate() {
                prop_assert!(each.parent < Some(number) && each.own.iter().all(|index| loops.innermost[*index] == Some(number)));
            }
        }
    }
}
