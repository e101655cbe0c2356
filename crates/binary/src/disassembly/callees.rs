//! Deciding whether a call in a profile and a call in another binary lead to the same function.

use super::listing::Listing;
use super::matcher::CodeMatcher;
use crate::arch::Operation;
use callsite_profile::names;
use callsite_profile::{ModuleId, Target};

impl CodeMatcher<'_> {
    /// The function that the first operation calls, if the second is known to call another one. The first is from
    /// `module` of the profile, and the second from the binary.
    pub(super) fn other_callee<'l>(
        &self,
        module: ModuleId,
        listings: [&Listing<'l>; 2],
        [profiled, found]: [&Operation; 2],
    ) -> Option<&'l Target> {
        let wanted = listings[0].callee(profiled)?;
        let differs = match listings[1].callee(found) {
            Some(callee) => !self.are_one_function(&wanted.name, &callee.name),
            None => found
                .instruction
                .destination()
                .is_some_and(|address| self.is_elsewhere(module, wanted, address)),
        };
        differs.then_some(wanted)
    }

    /// Whether two symbols name one function, because they are equal or are aliases in the binary.
    fn are_one_function(&self, first: &str, second: &str) -> bool {
        let [first, second] = [first, second]
            .map(|name| names::stable_name(name.strip_suffix(names::PLT_SUFFIX).unwrap_or(name)));
        let addresses =
            |name: &String| self.by_name.get(name).into_iter().flatten().map(|function| function.address);
        first == second || addresses(&first).any(|address| addresses(&second).any(|other| other == address))
    }

    /// Whether the binary has the code of `callee`, and has other instructions at `address`. This needs no names, but
    /// the profile has the code only of a callee that was sampled.
    fn is_elsewhere(&self, module: ModuleId, callee: &Target, address: u64) -> bool {
        let (Some(wanted), Some(found)) =
            (self.profiled.get(&(module, callee.address)), self.by_address.get(&address))
        else {
            return false;
        };
        self.by_digest.contains_key(&wanted.digest) && wanted.mnemonics != found.mnemonics
    }
}
