//! The table of number formats: what each is called and how much room it takes.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! formats {
    ($($variant:ident $name:literal $block_len:literal $block_bytes:literal $ggml:expr;)*) => {
        /// How a tensor's values are stored.
        ///
        /// Every format can be named and sized. Only those that are [supported](Format::is_supported) can be run.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[allow(non_camel_case_types)]
        #[non_exhaustive]
        pub enum Format {
            $(
                #[doc = concat!("`", $name, "`: ", $block_bytes, " B for every ", $block_len, " values.")]
                #[serde(rename = $name)]
                $variant,
            )*
        }

        impl Format {
            /// Every format.
            #[doc(hidden)]
            pub const ALL: &[Format] = &[$(Format::$variant),*];

            #[inline(always)]
            const fn row(self) -> Row {
                match self {
                    $(Format::$variant => {
                        Row { name: $name, block_len: $block_len, block_bytes: $block_bytes, ggml: $ggml }
                    })*
                }
            }
        }
    };
}

struct Row {
    name: &'static str,
    block_len: usize,
    block_bytes: usize,
    ggml: Option<u32>,
}

// The name is ggml's, or the safetensors dtype; they agree where both have the format.
formats! {
    // variant  name        values  bytes  ggml type
    F32         "F32"            1      4  Some(0);
    F16         "F16"            1      2  Some(1);
    Bf16        "BF16"           1      2  Some(30);
    Q8_0        "Q8_0"          32     34  Some(8);
    Q4_0        "Q4_0"          32     18  Some(2);
    Q4_1        "Q4_1"          32     20  Some(3);
    Q5_0        "Q5_0"          32     22  Some(6);
    Q5_1        "Q5_1"          32     24  Some(7);
    Q8_1        "Q8_1"          32     36  Some(9);
    Q2_K        "Q2_K"         256     84  Some(10);
    Q3_K        "Q3_K"         256    110  Some(11);
    Q4_K        "Q4_K"         256    144  Some(12);
    Q5_K        "Q5_K"         256    176  Some(13);
    Q6_K        "Q6_K"         256    210  Some(14);
    Q8_K        "Q8_K"         256    292  Some(15);
    IQ2_XXS     "IQ2_XXS"      256     66  Some(16);
    IQ2_XS      "IQ2_XS"       256     74  Some(17);
    IQ3_XXS     "IQ3_XXS"      256     98  Some(18);
    IQ1_S       "IQ1_S"        256     50  Some(19);
    IQ4_NL      "IQ4_NL"        32     18  Some(20);
    IQ3_S       "IQ3_S"        256    110  Some(21);
    IQ2_S       "IQ2_S"        256     82  Some(22);
    IQ4_XS      "IQ4_XS"       256    136  Some(23);
    IQ1_M       "IQ1_M"        256     56  Some(29);
    TQ1_0       "TQ1_0"        256     54  Some(34);
    TQ2_0       "TQ2_0"        256     66  Some(35);
    Mxfp4       "MXFP4"         32     17  Some(39);
    Nvfp4       "NVFP4"         64     36  Some(40);
    Q1_0        "Q1_0"         128     18  Some(41);
    Q2_0        "Q2_0"          64     18  Some(42);
    F64         "F64"            1      8  Some(28);
    I8          "I8"             1      1  Some(24);
    I16         "I16"            1      2  Some(25);
    I32         "I32"            1      4  Some(26);
    I64         "I64"            1      8  Some(27);
    Bool        "BOOL"           1      1  None;
    U8          "U8"             1      1  None;
    U16         "U16"            1      2  None;
    U32         "U32"            1      4  None;
    U64         "U64"            1      8  None;
    C64         "C64"            1      8  None;
    F4          "F4"             2      1  None;
    F6_E2M3     "F6_E2M3"        4      3  None;
    F6_E3M2     "F6_E3M2"        4      3  None;
    F8_E4M3     "F8_E4M3"        1      1  None;
    F8_E4M3FNUZ "F8_E4M3FNUZ"    1      1  None;
    F8_E5M2     "F8_E5M2"        1      1  None;
    F8_E5M2FNUZ "F8_E5M2FNUZ"    1      1  None;
    F8_E8M0     "F8_E8M0"        1      1  None;
    // Laminar's own blocks, for safetensors that keep their scales apart.
    Fp8_128     "FP8_128"      128    132  None;
    Fp8_32      "FP8_32"        32     36  None;
    Mxfp8       "MXFP8"         32     33  None;
    Int2_128    "INT2_128"     128     35  None;
    Int3_128    "INT3_128"     128     51  None;
    Int4_128    "INT4_128"     128     68  None;
    Int4_64     "INT4_64"       64     35  None;
    Int4_32S    "INT4_32S"      32     18  None;
    Int4_32     "INT4_32"       32     19  None;
    Int4_32F    "INT4_32F"      32     20  None;
    Int8_128    "INT8_128"     128    132  None;
    Int8_64     "INT8_64"       64     68  None;
    Int8_32S    "INT8_32S"      32     34  None;
    Int8_32     "INT8_32"       32     36  None;
}

impl Format {
    /// How many values make a block: 1 for floats.
    #[inline(always)]
    pub const fn block_len(self) -> usize {
        self.row().block_len
    }

    /// How many bytes a block takes.
    #[inline(always)]
    pub const fn block_bytes(self) -> usize {
        self.row().block_bytes
    }

    /// How many bytes `elements` values take, counting a partial block as a whole one.
    pub const fn bytes(self, elements: u64) -> u64 {
        elements.div_ceil(self.block_len() as u64).saturating_mul(self.block_bytes() as u64)
    }

    /// Whether this is F32, F16 or BF16: the unquantised formats that can be run.
    pub const fn is_float(self) -> bool {
        matches!(self, Format::F32 | Format::F16 | Format::Bf16)
    }

    /// Whether values in this format can be decoded, and so run.
    pub const fn is_supported(self) -> bool {
        self.is_float() || self.is_scaled_fp8() || self.coding().is_some() || self.word_coding().is_some()
    }

    /// Whether its values are floats or FP8, which a recipe may quantise.
    pub const fn can_be_quantised(self) -> bool {
        self.is_float() || self.is_scaled_fp8()
    }

    /// Whether [`Format::encode`] can write this format.
    pub const fn can_encode(self) -> bool {
        self.is_float() || matches!(self, Format::Q8_0 | Format::Q4_0 | Format::Q5_0 | Format::Q4_K | Format::Q6_K)
    }

    pub(crate) fn from_name(name: &str) -> Option<Format> {
        Format::ALL.iter().copied().find(|format| format.row().name == name)
    }

    pub(crate) fn ggml_type(self) -> Option<u32> {
        self.row().ggml
    }

    pub(crate) fn from_ggml(number: u32) -> Option<Format> {
        Format::ALL.iter().copied().find(|format| format.row().ggml == Some(number))
    }

    /// ggml's formats that are supported, listed for a message.
    pub(crate) fn supported_names() -> String {
        let supported = Format::ALL.iter().filter(|format| format.is_supported() && format.row().ggml.is_some());
        supported.map(|format| format.row().name).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.row().name)
    }
}
