// Converts a policy to the path rules of @anthropic-ai/sandbox-runtime, which allows every read that no rule denies.
import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import { attempt, isInside } from 'pipechat/kit'
import type { SandboxPolicy } from '../backend.ts'
import { isInsideAny, removeNestedPaths, resolveRealPath } from '../paths.ts'
import { SYSTEM_DIRECTORIES, sandboxHome, splitWords } from '../system.ts'

const READABLE_DIRECTORIES = [
  ...SYSTEM_DIRECTORIES,
  ...splitWords('/dev /proc /System /Library /Applications /private/etc /private/var/db /private/var/select'),
]

/** Seatbelt denies writes to these unless a rule lists them. */
const MACOS_DEVICES = splitWords('/dev/null /dev/zero /dev/stdout /dev/stderr /dev/fd /dev/dtracehelper')
/** Name resolution on macOS connects to this socket. */
const MACOS_RESOLVER_SOCKET = '/private/var/run/mDNSResponder'

/** All paths are literal, not globs. Of two nested read rules, the inner one takes precedence. */
export interface AccessRules {
  deniedReads: string[]
  allowedReads: string[]
  allowedWrites: string[]
  /** Takes precedence over `allowedWrites`. */
  deniedWrites: string[]
  hasNetwork: boolean
}

/** The backend's own real paths, which are accessible although they are inside a hidden directory. */
export interface BackendPaths {
  readable: string[]
  writable: string[]
}

/** Skips symlinks, such as `/var` on macOS, because a rule on one would also apply to its target. */
function listNonSystemPaths(directory: string): string[] {
  return (attempt(() => readdirSync(directory, { withFileTypes: true })) ?? []).flatMap((entry) => {
    const path = join(directory, entry.name)
    if (entry.isSymbolicLink() || READABLE_DIRECTORIES.includes(path)) return []
    return READABLE_DIRECTORIES.some((readablePath) => isInside(path, readablePath)) ? listNonSystemPaths(path) : path
  })
}

export function buildAccessRules(policy: SandboxPolicy, backendPaths: BackendPaths): AccessRules {
  const { projectRoot, isWritable, hasNetwork } = policy
  const isMac = process.platform === 'darwin'
  const projectPaths = projectRoot ? [projectRoot] : []
  const replacementSources = policy.replacedPaths.map(({ source }) => resolveRealPath(source))
  // Git fails if it cannot read a repository's config, and only a mount could substitute that file.
  const replacedPaths = policy.replacedPaths
    .filter(({ path }) => !isInsideAny([...projectPaths, ...policy.readOnlyPaths], path))
    .map(({ path }) => resolveRealPath(path))
    .filter((path) => !replacementSources.includes(path))
  const hiddenPaths = removeNestedPaths([...policy.hiddenPaths, ...replacedPaths])
  const visiblePaths = [...projectPaths, ...policy.visiblePaths.map(resolveRealPath)].filter(
    (path) => !isInsideAny(hiddenPaths, path),
  )
  const writableRoots = isWritable ? projectPaths : []
  // Seatbelt denies renaming the ancestors of a protected path, so no writable root can be replaced with a symlink.
  const pinPaths = isMac ? [...writableRoots, ...backendPaths.writable].map((root) => join(root, '.sandbox-pin')) : []
  return {
    deniedReads: [...removeNestedPaths([...listNonSystemPaths('/'), sandboxHome]), ...hiddenPaths],
    allowedReads: [
      ...visiblePaths,
      ...replacementSources,
      ...backendPaths.readable,
      ...backendPaths.writable,
      ...(isMac && hasNetwork ? [MACOS_RESOLVER_SOCKET] : []),
    ],
    allowedWrites: [...writableRoots, ...backendPaths.writable, ...(isMac ? MACOS_DEVICES : [])],
    deniedWrites: removeNestedPaths([
      ...[...hiddenPaths, ...policy.readOnlyPaths].filter((path) => isInsideAny(writableRoots, path)),
      ...pinPaths,
    ]),
    hasNetwork,
  }
}
