// The environment variables of a sandboxed command.
import { isAbsolute } from 'node:path'
import type { Host } from 'pipechat'
import { UNATTENDED } from 'pipechat/kit'
import { resolveRealPath } from './paths.ts'
import { getPathEntries } from './programs.ts'
import { sandboxHome, splitWords } from './system.ts'

export const createNamePattern = (names: string, flags?: string): RegExp =>
  new RegExp(`^(${splitWords(names).join('|')})$`, flags)

const ALLOWED_VARIABLE_PATTERN = createNamePattern(`
  LANG LANGUAGE LC_\\w+ TZ USER LOGNAME SHELL CI CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS PKG_CONFIG_PATH MAKEFLAGS
  LD_LIBRARY_PATH VIRTUAL_ENV CONDA_PREFIX PYTHON[A-Z]+ PYTEST_ADDOPTS PYENV_ROOT PYENV_VERSION RBENV_ROOT
  RBENV_VERSION GEM_HOME GEM_PATH NODE_ENV NODE_PATH NVM_DIR VOLTA_HOME ASDF_DIR CARGO_HOME RUSTUP_HOME
  RUSTUP_TOOLCHAIN RUSTFLAGS RUST_BACKTRACE GOROOT GOPATH GOMODCACHE GOFLAGS GOTOOLCHAIN CGO_ENABLED JAVA_HOME
  DOTNET_ROOT LOCALE_ARCHIVE GIT_(AUTHOR|COMMITTER)_\\w+ GIT_CONFIG_NOSYSTEM GIT_ATTR_NOSYSTEM`)

export const containsSecret = (value: string, host: Host): boolean =>
  host.mask(value) !== value || /:\/\/[^/\s]*@/.test(value)

/** Environment variables are filtered with an allowlist, because no denylist could name every secret. */
export function buildEnvironment(extraVariables: string[], host: Host): Record<string, string> {
  const allowedEntries = Object.keys(process.env).flatMap((name) => {
    const isListed = extraVariables.includes(name)
    if (!isListed && !ALLOWED_VARIABLE_PATTERN.test(name)) return []
    const value = process.env[name] ?? ''
    return isListed || !containsSecret(value, host) ? [[name, value]] : []
  })
  const pathDirectories = getPathEntries().map((directory) =>
    isAbsolute(directory) ? resolveRealPath(directory) : directory,
  )
  const PATH = [...new Set([...pathDirectories, '/usr/bin', '/bin'])].join(':')
  return { ...Object.fromEntries(allowedEntries), ...UNATTENDED, PATH, HOME: sandboxHome }
}
