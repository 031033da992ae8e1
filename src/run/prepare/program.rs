//! How the programs of one job are started, in its own revision's tree. Start at [`Program`].

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::base::Checkout;
use super::{Job, Plan};
use crate::exec::{Launch, Role};
use crate::spec::{Table, expand, expand_with};

/// Spells a job's words, options and variables as its worker or its build must get them.
pub struct Program<'a> {
    job: &'a Job,
    plan: &'a Plan,
    /// This is there for a job of the older revision.
    checkout: Option<&'a Checkout>,
}

impl<'a> Program<'a> {
    pub fn of(job: &'a Job, plan: &'a Plan) -> Self {
        Self { job, plan, checkout: plan.checkout_of(job) }
    }

    /// With no words, it is `runner` itself.
    pub fn launch(&self, words: &[String], role: Role, timeout: Duration) -> Result<Launch> {
        let folder = std::path::absolute(self.job.document.folder())?;
        let mut command = words.iter().map(|word| self.spell(word)).collect::<Result<Vec<_>>>()?;
        match command.first_mut() {
            Some(program) if program.contains('/') => {
                *program = folder.join(&program).display().to_string();
            }
            Some(_) => {}
            None => command = vec![std::env::current_exe()?.display().to_string(), "worker".into()],
        }
        let is_users = role == Role::Build || !self.job.needs.command.is_empty();
        let fence = match self.checkout {
            Some(checkout) if is_users => Some(checkout.fence(self.plan, self.job)?),
            _ => None,
        };
        let env = self.environment()?;
        Ok(Launch {
            command,
            folder,
            env,
            fence,
            affinity: None,
            timeout,
            memory_limit: None,
            role,
        })
    }

    /// The backend's own keys. A server's `command` is among them.
    pub fn options(&self) -> Table {
        let mut options = self.job.needs.options.clone();
        if let Some(checkout) = self.checkout {
            options.values_mut().for_each(|value| self.redirect_within(value, checkout));
        }
        options
    }

    fn redirect_within(&self, value: &mut Value, checkout: &Checkout) {
        match value {
            Value::String(text) => {
                // A server's worker fills these in itself.
                let names = self.job.needs.wants.iter().map(|want| want.name.as_str());
                let kept = names.chain(["PORT"]).map(|name| (name, format!("${{{name}}}")));
                let expanded = expand_with(text, &kept.collect()).unwrap_or_else(|_| text.clone());
                let redirected = checkout.redirect(&expanded);
                if redirected != expanded {
                    *text = redirected;
                }
            }
            Value::Array(list) => {
                list.iter_mut().for_each(|item| self.redirect_within(item, checkout));
            }
            Value::Object(table) => {
                table.values_mut().for_each(|item| self.redirect_within(item, checkout));
            }
            _ => {}
        }
    }

    fn spell(&self, written: &str) -> Result<String> {
        let expanded = expand(written)?;
        Ok(match self.checkout {
            Some(checkout) => checkout.redirect(&expanded),
            None => expanded,
        })
    }

    fn environment(&self) -> Result<Vec<(String, String)>> {
        let mut env = self.checkout.map(Checkout::variables).unwrap_or_default();
        for (name, value) in &self.job.cell.model.env {
            env.push((name.clone(), self.spell(&value.0)?));
        }
        if let Some(checkout) = self.checkout {
            put_on_python_path(&mut env, checkout.python().display().to_string());
        }
        Ok(env)
    }
}

/// Puts a folder before those that `env`, or else our own environment, has in `PYTHONPATH`.
pub fn put_on_python_path(env: &mut Vec<(String, String)>, folder: String) {
    let own = env.iter().rfind(|(name, _)| name == "PYTHONPATH").map(|(_, path)| path.clone());
    let path = match own.or(std::env::var("PYTHONPATH").ok()) {
        Some(others) if !others.is_empty() => format!("{folder}:{others}"),
        _ => folder,
    };
    env.push(("PYTHONPATH".into(), path));
}
