//! What the checker says when a program is not safe or not right.

use std::fmt::{self, Display, Formatter};

/// One of the things that a certificate establishes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Property {
    /// The waits, with each site's own order, have no cycle.
    NoDeadlock,
    /// Tiles of a stage write disjoint bytes, and stages that share bytes, one writing, are ordered.
    NoRace,
    /// Each read finds the value that the graph names, and each op is computed.
    RightData,
    /// Each range lies inside its buffer, its sequence's region and its site's scratch.
    Bounds,
    /// A kind carries exactly the state that its graph does.
    State,
}

/// Why a program was not certified.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// What does not hold.
    pub property: Property,
    /// The kind or the cut at fault, if it is one of those.
    pub kind: Option<String>,
    /// The stage at fault: its index and its name.
    pub stage: Option<(usize, String)>,
    /// The tensor at fault.
    pub tensor: Option<String>,
    /// What is wrong. For a deadlock, it lists the cycle.
    pub problem: String,
}

pub(crate) type Checked<T = ()> = Result<T, Box<Fault>>;

/// Returns a fault unless a condition holds: `require!(condition, Property, [tensor], "problem {}", ...)`.
macro_rules! require {
    ($holds:expr, $property:ident, [$($tensor:expr)?], $($problem:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::fault::fault!($property, [$($tensor)?], $($problem)*));
        }
    };
}
pub(crate) use require;

macro_rules! fault {
    ($property:ident, [$($tensor:expr)?], $($problem:tt)*) => {
        Box::new($crate::Fault {
            property: $crate::Property::$property,
            kind: None,
            stage: None,
            tensor: None$(.or(Some($tensor.to_string())))?,
            problem: format!($($problem)*),
        })
    };
}
pub(crate) use fault;

/// Calls `check` with each stage and its index, and names the stage in any fault.
pub(crate) fn each_stage<'a>(
    stages: &'a [laminar_ir::Stage],
    mut check: impl FnMut(usize, &'a laminar_ir::Stage) -> Checked,
) -> Checked {
    stages.iter().enumerate().try_for_each(|(i, stage)| {
        check(i, stage).map_err(|fault| Box::new(Fault { stage: Some((i, stage.name.clone())), ..*fault }))
    })
}

impl Display for Fault {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self.property {
            Property::NoDeadlock => "the program is not certified: a deadlock",
            Property::NoRace => "the program is not certified: a race",
            Property::RightData => "the program is not certified: wrong data",
            Property::Bounds => "the program is not certified: a range out of bounds",
            Property::State => "the program is not certified: wrong state",
        })?;
        self.kind.iter().try_for_each(|kind| write!(f, " in `{kind}`"))?;
        self.stage.iter().try_for_each(|(i, name)| write!(f, " at stage {i} ({name})"))?;
        self.tensor.iter().try_for_each(|tensor| write!(f, " on `{tensor}`"))?;
        write!(f, ": {}", self.problem)
    }
}

impl std::error::Error for Fault {}
