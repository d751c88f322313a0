//! One device's copy of the library: the functions parsed so far, and their variables.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::address::*;
use crate::library::{Catalog, ItemId};
use crate::memory::Words;
use crate::ptx::{Function, Initial, ItemKind, Linker, Symbol, Variable};

/// The functions behind `assert` and `printf`, which the driver supplies.
pub(super) const ASSERT_FAIL: u64 = FUNCTIONS | 1 << 40;
pub(super) const PRINTF: u64 = ASSERT_FAIL + 1;
/// Of all variables of a kind together. Every block gets all the shared ones that are known.
const MOST_SHARED_BYTES: u64 = 4 << 20;
const MOST_GLOBAL_BYTES: u64 = 1 << 30;

pub struct Program {
    catalog: Arc<Catalog>,
    functions: FxHashMap<ItemId, Arc<Function>>,
    addresses: FxHashMap<ItemId, u64>,
    pub(super) variables: Vec<Words>,
    variable_bytes: u64,
    /// Variables that have an address, and not yet their first values.
    uninitialized: Vec<ItemId>,
    /// By number, from just after [`DYNAMIC_SHARED`].
    pub(super) shared_sizes: Vec<u32>,
}

/// Resolves the names in the text of one item.
struct Linking<'a> {
    program: &'a mut Program,
    user: ItemId,
}

impl Program {
    pub fn new(catalog: Arc<Catalog>) -> Self {
        let (functions, addresses, variables, uninitialized, shared_sizes) = Default::default();
        Self { catalog, functions, addresses, variables, variable_bytes: 0, uninitialized, shared_sizes }
    }

    /// Parses it, if this is its first use. The error is as in [`Fault::Lacks`](crate::Fault::Lacks).
    pub fn function(&mut self, id: ItemId) -> Result<Arc<Function>, String> {
        if let Some(function) = self.functions.get(&id) {
            return Ok(function.clone());
        }
        let function =
            Arc::new(self.load(id).map_err(|cause| {
                format!("what it takes to read `{}`: {cause}", self.catalog.item(id).name)
            })?);
        self.functions.insert(id, function.clone());
        Ok(function)
    }

    fn load(&mut self, id: ItemId) -> Result<Function, String> {
        let (text, is_kernel) = (self.catalog.text(id)?, self.catalog.item(id).kind == ItemKind::Kernel);
        let function = Function::parse(&text, is_kernel, &mut Linking { program: self, user: id })?;
        self.initialize_all().map(|()| function)
    }

    /// The memory of a variable in global or constant memory.
    pub fn variable(&mut self, id: ItemId) -> Result<&Words, String> {
        let address = Linking { program: self, user: id }.address(id, Linking::add_global)?;
        self.initialize_all()?;
        Ok(&self.variables[((address - VARIABLES) >> VARIABLE_SHIFT) as usize])
    }

    fn initialize_all(&mut self) -> Result<(), String> {
        while let Some(variable) = self.uninitialized.pop() {
            self.initialize(variable)?;
        }
        Ok(())
    }

    /// The function that a kernel may call at this address.
    pub(super) fn callee(&self, address: u64) -> Option<ItemId> {
        let id = ItemId(address.wrapping_sub(FUNCTIONS).try_into().ok()?);
        self.catalog.get(id).filter(|item| item.kind == ItemKind::Function).map(|_| id)
    }

    fn initialize(&mut self, id: ItemId) -> Result<(), String> {
        let text = self.catalog.text(id)?;
        let variable = Variable::parse(&text)?;
        let (number, size) =
            ((self.addresses[&id] - VARIABLES) >> VARIABLE_SHIFT, variable.element_bytes.into());
        for (index, initial) in (0..).zip(&variable.initial) {
            let value = match *initial {
                Initial::Bits(bits) => bits,
                Initial::AddressOf(name) => match (Linking { program: self, user: id }).resolve(name)? {
                    Symbol::Global(address) | Symbol::Shared(address) | Symbol::Function(address) => address,
                },
            };
            self.variables[number as usize].window(0).store(index * size, size, value);
        }
        Ok(())
    }
}

impl Linking<'_> {
    /// Gives a variable its address on first use.
    fn address(
        &mut self,
        id: ItemId,
        add: fn(&mut Self, ItemId, u32) -> Result<u64, String>,
    ) -> Result<u64, String> {
        if let Some(&address) = self.program.addresses.get(&id) {
            return Ok(address);
        }
        let text = self.program.catalog.text(id)?;
        let variable = Variable::parse(&text)?;
        let size_bytes = variable.size_bytes.ok_or_else(|| format!("`{}` has no size", variable.name))?;
        let address = add(self, id, size_bytes)?;
        self.program.addresses.insert(id, address);
        Ok(address)
    }

    fn add_global(&mut self, id: ItemId, size_bytes: u32) -> Result<u64, String> {
        let program = &mut *self.program;
        program.variable_bytes += u64::from(size_bytes);
        if program.variable_bytes > MOST_GLOBAL_BYTES {
            return Err(format!("the variables take more than {MOST_GLOBAL_BYTES} bytes"));
        }
        program.variables.push(Words::zeroed(size_bytes.into()));
        program.uninitialized.push(id);
        Ok(VARIABLES + ((program.variables.len() as u64 - 1) << VARIABLE_SHIFT))
    }
}

impl Linker for Linking<'_> {
    fn resolve(&mut self, name: &str) -> Result<Symbol, String> {
        let Some(id) = self.program.catalog.resolve(self.user, name) else {
            return match name {
                "__assertfail" => Ok(Symbol::Function(ASSERT_FAIL)),
                "vprintf" => Ok(Symbol::Function(PRINTF)),
                _ => Err(format!("`{name:.100}` is not defined")),
            };
        };
        match self.program.catalog.item(id).kind {
            ItemKind::Kernel | ItemKind::Function => Ok(Symbol::Function(FUNCTIONS + u64::from(id.0))),
            ItemKind::Global | ItemKind::Constant => self.address(id, Self::add_global).map(Symbol::Global),
            ItemKind::Shared => {
                self.address(id, |linking, _, size| linking.add_shared(size)).map(Symbol::Shared)
            }
            ItemKind::DynamicShared => Ok(Symbol::Shared(DYNAMIC_SHARED << SHARED_SHIFT)),
        }
    }

    fn add_shared(&mut self, size_bytes: u32) -> Result<u64, String> {
        let sizes = &mut self.program.shared_sizes;
        let number = DYNAMIC_SHARED + 1 + sizes.len() as u64;
        let total_bytes: u64 = sizes.iter().chain([&size_bytes]).map(|&size| u64::from(size)).sum();
        if size_bytes >> SHARED_SHIFT > 0
            || number >> (32 - SHARED_SHIFT) > 0
            || total_bytes > MOST_SHARED_BYTES
        {
            return Err("the variables in shared memory are too many or too large".to_owned());
        }
        sizes.push(size_bytes);
        Ok(number << SHARED_SHIFT)
    }
}
