// The `sandbox` section of config.yaml.
import { isAbsolute } from 'node:path'
import type { Host } from 'pipechat'
import { followLinks, home, isInside, messageOf, userPath } from 'pipechat/kit'

export interface SandboxSettings {
  /** Additional directories to mount read-only. */
  folders: string[]
  /** Names of additional environment variables to pass to commands. */
  variables: string[]
  tempMegabytes: number
  maxProcesses: number
}

export const DEFAULT_SANDBOX_SETTINGS: SandboxSettings = {
  folders: [],
  variables: [],
  tempMegabytes: 1024,
  maxProcesses: 512,
}

/**
 * Whether `directory` contains the home directory or is a kernel or runtime tree. It is never mounted, even as
 * workspace.
 */
export const isHomeOrSystemRoot = (directory: string): boolean =>
  isInside(directory, followLinks(home)) || /^\/(run$|(proc|sys|dev(?!\/shm\/))(\/|$))/.test(directory)

function parseDirectory(rawValue: string, host: Host): string {
  const expandedValue = host.expand(rawValue)
  if (!isAbsolute(expandedValue) && !/^~(\/|$)/.test(expandedValue))
    throw new Error(`"${rawValue}" must start with / or ~/`)
  const path = userPath(expandedValue)
  if (isHomeOrSystemRoot(followLinks(path)))
    throw new Error(
      `"${rawValue}" would expose the home directory or a system directory; list its subdirectories instead`,
    )
  return path
}

/** schemas/config.json has validated the keys and their types. */
export function readSettings(host: Host): SandboxSettings {
  const settings: SandboxSettings = { ...DEFAULT_SANDBOX_SETTINGS, ...(host.settings.sandbox as object) }
  try {
    return { ...settings, folders: settings.folders.map((rawValue) => parseDirectory(rawValue, host)) }
  } catch (error) {
    throw new Error(`sandbox in config.yaml: ${messageOf(error)}.`)
  }
}
