//! Settings that are one of a few words, in any letter case.

/// Declares an enum that files and flags both spell with the words given.
macro_rules! keywords {
    ($(#[$doc:meta])* $name:ident, $noun:literal, { $($(#[$about:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, clap::ValueEnum)]
        #[derive(serde_with::SerializeDisplay, serde_with::DeserializeFromStr)]
        pub enum $name {
            $($(#[$about])* #[value(name = $word)] $variant,)+
        }

        impl std::str::FromStr for $name {
            type Err = $crate::problem::Problem;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                clap::ValueEnum::from_str(text.trim(), true).map_err(|_| {
                    $crate::problem::Problem::new(
                        format!("{text:?} is not {}", $noun),
                        format!("write {}", [$(concat!('"', $word, '"')),+].join(" or ")),
                    )
                })
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $word,)+
                })
            }
        }
    };
}

pub(super) use keywords;
