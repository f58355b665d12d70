// Unix sockets and FIFOs. A read-only mount does not block access to them, so those of the host are hidden.
import { readFileSync } from 'node:fs'
import { basename } from 'node:path'
import { attempt } from 'pipechat/kit'
import { getFileIdentity } from './paths.ts'
import type { ScanResult } from './scan.ts'

/** Returns the paths to which the host's Unix sockets are bound. A path may be relative. */
export function listHostSockets(): string[] {
  const socketTable = attempt(() => readFileSync('/proc/net/unix', 'utf8')) ?? ''
  return [...new Set([...socketTable.matchAll(/^\w+:(?: +\w+){6} ([^@\n].*)/gm)].map(([, name = '']) => name))]
}

const getIpcPaths = (scanResults: ScanResult[]): string[] =>
  scanResults.filter(({ kind }) => kind === 'channel').map(({ path }) => path)

/** The sockets and FIFOs that sandboxed commands created in the workspace. They remain accessible to later commands. */
export class SandboxIpcPaths {
  private readonly identities = new Set<string>()

  has(path: string): boolean {
    return this.identities.has(getFileIdentity(path))
  }

  /** Call before a command with write access, and call the returned function after it. */
  trackNewPaths(resultsBefore: ScanResult[]): (resultsAfter: ScanResult[]) => void {
    const existingIdentities = new Set(getIpcPaths(resultsBefore).map(getFileIdentity))
    return (resultsAfter) => {
      const createdPaths = getIpcPaths(resultsAfter).filter((path) => !existingIdentities.has(getFileIdentity(path)))
      const hostSocketNames = new Set(createdPaths.length > 0 ? listHostSockets().map((name) => basename(name)) : [])
      for (const path of createdPaths)
        if (!hostSocketNames.has(basename(path))) this.identities.add(getFileIdentity(path))
    }
  }
}
