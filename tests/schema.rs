//! `schema/` is made from the types. After changing them: `UPDATE_SCHEMAS=1 cargo test --profile full --test schema`.

use std::fs;
use std::path::Path;

#[test]
fn the_committed_schemas_are_those_of_the_types() {
    for (name, schema) in runner::schemas() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("schema").join(name);
        if std::env::var_os("UPDATE_SCHEMAS").is_some() {
            fs::write(&path, &schema).unwrap();
        }

        assert!(
            fs::read_to_string(&path).unwrap() == schema,
            "{name} is out of date: see the top of this file"
        );
    }
}
