//! The instructions that the device can run. Every field of an [`Op`] changes what it does, and a
//! spelling that these types cannot express is refused.

/// The threads of a warp.
pub const LANES: usize = 32;

/// One register's value in each lane. A value narrower than 64 bits is in the low bits, and readers
/// disregard the rest.
pub type Lanes = [u64; LANES];

/// The same, placed so that no vector access to it spans two cache lines.
#[derive(Clone, Copy, Debug)]
#[repr(align(64))]
pub struct Row(pub Lanes);

/// One bit for each lane.
pub type Mask = u32;

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub op: Op,
    pub guard: Option<Guard>,
    /// The results come first, then the sources, each in the manual's order. An address is one
    /// source, and a vector is one operand for each element.
    pub operands: [Operand; 5],
    pub results: u8,
    pub sources: u8,
    /// What is added to the address, if there is one.
    pub offset: i32,
}

/// `@p` or `@!p`.
#[derive(Clone, Copy, Debug)]
pub struct Guard {
    pub predicate: Operand,
    pub is_negated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(u32),
    /// An index into the function's constants.
    Constant(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Integer(IntegerOp, Integer),
    Float(FloatOp, Float),
    Real(Real),
    Compare(Comparison, Integer),
    /// `setp` on floats. It holds if the sources are in one of these relations: less, equal, greater, unordered.
    CompareReal {
        relations: [bool; 4],
        kind: Float,
        flushes: bool,
    },
    Logic(Logic),
    Move,
    Select,
    Special(Special),
    /// `mov` from a vector, whose elements have this many bits.
    Pack(u8),
    /// `mov` to a vector.
    Unpack(u8),
    Convert(Conversion),
    /// `cvta.SPACE`
    ToGeneric(Space),
    /// `cvta.to.SPACE`
    FromGeneric(Space),
    Load(Access),
    Store(Access),
    /// `atom`, or without a result `red`.
    Atomic(AtomicOp, Space, Integer),
    Fence,
    /// With the index of the target.
    Branch(u32),
    /// With an index into the function's call sites. The source is the callee's address.
    Call(u32),
    Return,
    Exit,
    Trap,
    /// The sources are the barrier's number and, if it is not for the whole block, a count of threads.
    Barrier,
    /// The same, with a last source that all threads vote with.
    BarrierVote(Tally),
    WarpSync,
    Vote(Vote),
    /// `shfl.sync`. The sources are the value, the lane or distance, the clamp and the members.
    Shuffle(Shuffle),
    /// The predicate that a `shfl.sync` can also set, from its second and third sources.
    IsInRange(Shuffle),
    /// `redux.sync`
    Reduce(AtomicOp, Integer),
    /// With an index into the function's refused statements. Running it stops the device.
    Refused(u32),
}

/// The untyped `.b` types count as unsigned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Integer {
    U8,
    S8,
    U16,
    S16,
    U32,
    S32,
    U64,
    S64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntegerOp {
    Add,
    Sub,
    Mul(Product),
    Mad(Product),
    Div,
    Rem,
    Min,
    Max,
    MinRelu,
    MaxRelu,
    Neg,
    Abs,
    And,
    Or,
    Xor,
    Not,
    Shl,
    Shr,
    /// `shf.l.wrap`
    FunnelLeft,
    /// `shf.r.wrap`
    FunnelRight,
    Popc,
    Clz,
    Brev,
    /// `bfind.shiftamt`, unsigned
    ShiftToTop,
    /// `bfe`, unsigned
    Extract,
    /// `bfi`
    Insert,
    Permute,
    /// `prmt.f4e`
    PermuteForward,
}

/// Which part of a product is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    Low,
    High,
    Wide,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Float {
    F16,
    F16x2,
    Bf16,
    Bf16x2,
    F32,
    F64,
}

/// All round to the nearest even, and keep subnormal numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FloatOp {
    Add,
    Mul,
    Div,
    Fma,
    Min,
    Max,
}

/// Arithmetic that programs' kernels use and NCCL's do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Real {
    pub op: RealOp,
    /// The types of the result and of the sources.
    pub to: Number,
    pub from: Number,
    /// `.ftz`: subnormal sources and results become zero.
    pub flushes: bool,
}

/// An `.approx` form gives the nearest value, which is within its error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RealOp {
    /// `cvt`, to the nearest.
    Convert,
    /// `cvt.rzi`, `.rni`, `.rmi` and `.rpi`.
    Truncate,
    Round,
    Floor,
    Ceil,
    /// `cvt.sat`
    Saturate,
    /// `cvt` of two sources to a pair.
    Pair,
    Plain(FloatOp),
    Sub,
    Neg,
    Abs,
    CopySign,
    Sqrt,
    Rcp,
    Rsqrt,
    Ex2,
    Lg2,
    Sin,
    Cos,
    Tanh,
    /// `fma.rm`
    FmaDown,
    /// `fma.rz` and `add.rz`
    FmaTowardZero,
    AddTowardZero,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    Integer(Integer),
    Float(Float),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

/// Operations on predicates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logic {
    Move,
    Not,
    And,
    Or,
    Xor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conversion {
    Integer {
        to: Integer,
        from: Integer,
    },
    /// `cvt.rn.f32.INTEGER`
    F32FromInteger(Integer),
    /// `cvt.rzi.s32.f32`
    S32FromF32,
    /// `cvt.rn.f16x2.FP8x2`
    HalvesFromFp8(Fp8),
    /// `cvt.rn.satfinite.FP8x2.f16x2`
    Fp8FromHalves(Fp8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fp8 {
    E4M3,
    E5M2,
}

/// The registers that describe a thread's place. The number is the axis: 0 for `.x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Special {
    Thread(u8),
    BlockSize(u8),
    Block(u8),
    GridSize(u8),
    Lane,
    /// The lanes below this one, this one, and those above it.
    LaneMask([bool; 3]),
    ActiveMask,
    /// Also the clocks, which so run at 1 GHz.
    GlobalTimer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Generic,
    /// This also holds constant memory.
    Global,
    Shared,
    /// This also holds the parameters of calls.
    Local,
    /// A kernel's parameters.
    Parameter,
}

/// A load or a store. Every one has acquire or release order, which covers the weaker orders.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub space: Space,
    pub element: Integer,
    /// 1, or 2 or 4 for a vector.
    pub elements: u8,
    /// Whether it is `volatile` or has a memory order, as a load is that waits for another thread.
    pub is_strong: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicOp {
    Add,
    /// Of the floats that are as wide as its integers. In `f32` it flushes subnormal numbers to zero.
    AddFloat,
    Exchange,
    /// `cas`, which has two values.
    CompareAndSwap,
    /// `inc` and `dec`, which wrap around at their value.
    Increment,
    Decrement,
    And,
    Or,
    Xor,
    Min,
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vote {
    All,
    Any,
    Ballot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tally {
    Any,
    All,
    Count,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

impl Instruction {
    pub fn new(op: Op) -> Self {
        Self { op, guard: None, operands: [Operand::Constant(0); 5], results: 0, sources: 0, offset: 0 }
    }

    pub fn results(&self) -> &[Operand] {
        &self.operands[..self.results as usize]
    }

    pub fn sources(&self) -> &[Operand] {
        &self.operands[self.results as usize..][..self.sources as usize]
    }
}

impl Access {
    pub fn size_bytes(self) -> u64 {
        self.element.size_bytes() * u64::from(self.elements)
    }
}

impl Integer {
    #[inline(always)]
    pub fn bits(self) -> u32 {
        match self {
            Self::U8 | Self::S8 => 8,
            Self::U16 | Self::S16 => 16,
            Self::U32 | Self::S32 => 32,
            Self::U64 | Self::S64 => 64,
        }
    }

    #[inline(always)]
    pub fn size_bytes(self) -> u64 {
        u64::from(self.bits() / 8)
    }

    #[inline(always)]
    pub fn is_signed(self) -> bool {
        matches!(self, Self::S8 | Self::S16 | Self::S32 | Self::S64)
    }

    /// The low bits of `value`, read as this type and extended to 64 bits.
    #[inline(always)]
    pub fn extend(self, value: u64) -> u64 {
        let low = value & (u64::MAX >> (64 - self.bits()));
        let sign = u64::from(self.is_signed()) << (self.bits() - 1);
        (low ^ sign).wrapping_sub(sign)
    }
}
