//! Compiles the `.proto` files that a schema names.

use std::path::PathBuf;
use std::sync::Arc;

use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};
use protox::prost_reflect::{DescriptorPool, MessageDescriptor};
use protox::{Compiler, Error};

use super::scope::Scope;
use crate::config::field::Field;
use crate::config::{Files, file};

/// Finds imports beside the file that the schema names, and reads them so that a change reloads.
struct Folder(PathBuf, Arc<Files>);

impl FileResolver for Folder {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        let bytes = self.1.read(&self.0.join(name), file::MAX_SIZE).map_err(|error| match error
            .kind()
        {
            std::io::ErrorKind::NotFound => Error::file_not_found(name),
            _ => Error::new(std::io::Error::other(format!("{name}: {error}"))),
        })?;
        File::from_source(name, &file::decode_text(&bytes))
    }
}

/// Reads the key `proto`.
pub fn compile(field: Field<'_>) -> Option<DescriptorPool> {
    let path =
        field.parse(|name| field.reader.file(name, file::MAX_SIZE).and(field.reader.path(name)))?;
    let mut resolver = ChainFileResolver::new();
    resolver.add(Folder(path.parent()?.into(), field.reader.files.clone()));
    resolver.add(GoogleFileResolver::new());
    let mut compiler = Compiler::with_file_resolver(resolver);
    if let Err(error) = compiler.open_file(path.file_name()?) {
        // Only this form of the error has the file and the line.
        let found = format!("{error:?}").replace(char::is_control, " ");
        field.refuse(found, "correct that file");
        return None;
    }
    Some(compiler.descriptor_pool())
}

/// The message that `field` names, with or without its package.
pub fn message(scope: &Scope<'_>, field: Field<'_>) -> Option<MessageDescriptor> {
    let Some(pool) = &scope.protos else {
        field.refuse("the schema names no `.proto` file", "add `proto: game.proto` at its top");
        return None;
    };
    let all: Vec<_> = pool.as_ref()?.all_messages().filter(|it| !it.is_map_entry()).collect();
    field.parse(|name| {
        let short: Vec<_> = all.iter().filter(|it| it.name() == name).collect();
        let found = all
            .iter()
            .find(|it| it.full_name() == name)
            .or(short.first().copied().filter(|_| short.len() == 1));
        found.cloned().ok_or_else(|| {
            field.reader.unknown("unknown message", name, all.iter().map(|it| it.full_name()))
        })
    })
}
