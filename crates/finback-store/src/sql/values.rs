//! What goes into a statement, and what comes out of it.

use super::{Result, postgres};
use crate::StoreError;
use finback_core::{AlertId, CredentialId, EventId, RunId, Ticket, WorkerId};
use finback_workflow::{Name, Project};
use serde::de::DeserializeOwned;
use std::borrow::Cow;
use std::num::NonZeroU32;

/// A null has a type too, which PostgreSQL cannot always infer.
#[derive(Clone, Debug, Hash)]
pub enum Value {
    Integer(Option<i64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { vec![$($crate::sql::Value::from($value)),*] };
}

pub(crate) use params;

macro_rules! conversions {
    ($($variant:ident: $($from:ty),* => |$it:ident| $convert:expr;)*) => {$($(
        impl From<Option<$from>> for Value {
            fn from(value: Option<$from>) -> Self {
                Self::$variant(value.map(|$it| $convert))
            }
        }

        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Some(value).into()
            }
        }
    )*)*};
}

conversions! {
    Integer: i64 => |it| it;
    Integer: u32, bool => |it| it.into();
    Integer: u64, usize => |it| it.try_into().unwrap_or(i64::MAX);
    Integer: NonZeroU32 => |it| it.get().into();
    // Ids have 60 bits.
    Integer: RunId, Ticket, WorkerId, AlertId, CredentialId, EventId => |it| it.bits() as i64;
    Text: String => |it| it;
    Text: &str, &String => |it| it.into();
    Text: &Name => |it| it.stored().into();
    Text: &Project => |it| it.to_string();
    Bytes: Vec<u8> => |it| it;
    Bytes: &[u8], [u8; 32] => |it| it.into();
}

impl Value {
    pub fn size(&self) -> usize {
        match self {
            Self::Integer(_) => size_of::<i64>(),
            Self::Text(text) => text.as_ref().map_or(0, String::len),
            Self::Bytes(bytes) => bytes.as_ref().map_or(0, Vec::len),
        }
    }
}

pub enum Row<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    Postgres(&'a tokio_postgres::Row),
}

/// `None` stands for null.
pub trait Column: Sized {
    fn read(row: &Row, index: usize) -> Result<Option<Self>>;
}

fn damaged(cause: impl ToString) -> StoreError {
    StoreError::Damaged(cause.to_string())
}

impl Row<'_> {
    pub fn get<T: Column>(&self, index: usize) -> Result<T> {
        self.optional(index)?.ok_or_else(|| damaged("a value is missing"))
    }

    pub fn optional<T: Column>(&self, index: usize) -> Result<Option<T>> {
        T::read(self, index)
    }

    pub fn json<T: DeserializeOwned>(&self, index: usize) -> Result<T> {
        serde_json::from_str(&self.text(index)?.unwrap_or_default()).map_err(damaged)
    }

    pub fn text(&self, index: usize) -> Result<Option<Cow<'_, str>>> {
        Ok(match self {
            Self::Sqlite(row) => row.get_ref(index)?.as_str_or_null().map_err(damaged)?.map(Cow::from),
            Self::Postgres(row) => {
                row.try_get::<_, Option<&str>>(index).map_err(damaged)?.map(postgres::unescaped)
            }
        })
    }

    pub fn bytes(&self, index: usize) -> Result<Option<&[u8]>> {
        match self {
            Self::Sqlite(row) => row.get_ref(index)?.as_blob_or_null().map_err(damaged),
            Self::Postgres(row) => row.try_get(index).map_err(damaged),
        }
    }
}

impl Column for i64 {
    fn read(row: &Row, index: usize) -> Result<Option<Self>> {
        match row {
            Row::Sqlite(row) => Ok(row.get(index)?),
            Row::Postgres(row) if row.columns()[index].type_() == &tokio_postgres::types::Type::BOOL => {
                Ok(row.try_get::<_, Option<bool>>(index).map_err(damaged)?.map(i64::from))
            }
            Row::Postgres(row) => row.try_get(index).map_err(damaged),
        }
    }
}

macro_rules! integer_columns {
    ($($to:ty => |$it:ident| $convert:expr;)*) => {$(
        impl Column for $to {
            fn read(row: &Row, index: usize) -> Result<Option<Self>> {
                i64::read(row, index)?.map(|$it| $convert.ok_or_else(|| damaged("a number is out of range"))).transpose()
            }
        }
    )*};
}

integer_columns! {
    bool => |it| Some(it != 0);
    u32 => |it| it.try_into().ok();
    u64 => |it| it.try_into().ok();
    NonZeroU32 => |it| it.try_into().ok().and_then(NonZeroU32::new);
    RunId => |it| Some(RunId::from_bits(it as u64));
}

impl Column for String {
    fn read(row: &Row, index: usize) -> Result<Option<Self>> {
        Ok(row.text(index)?.map(Cow::into_owned))
    }
}

impl Column for Vec<u8> {
    fn read(row: &Row, index: usize) -> Result<Option<Self>> {
        Ok(row.bytes(index)?.map(Vec::from))
    }
}

impl Column for Name {
    fn read(row: &Row, index: usize) -> Result<Option<Self>> {
        Ok(String::read(row, index)?.map(|text| Self::from_stored(&text)))
    }
}
