// Copies of config files without their credentials, which the sandbox shows in place of the originals.
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import type { Host } from 'pipechat'
import { attempt, readSmallFile, stamp } from 'pipechat/kit'
import type { Replacement } from './backend.ts'
import { resolveRealPath } from './paths.ts'

const MAX_CONFIG_MEGABYTES = 8

/** Matches a setting that contains or fetches credentials, including its continuation lines. */
const CREDENTIAL_SETTING_PATTERN =
  /^([ \t]*(?:\[.*\][ \t]*)?)(?:extraheader|helper|cookiefile|[\w-]*(?:pass|token|secret|apikey|api-key)[\w-]*)[ \t]*=(?:.*\\\r?\n)*.*/gim
const URL_CREDENTIALS_PATTERN = /(?<=https?:\/\/)[^/\s]*@|(?<=:\/\/)[^/\s:]*:[^/\s]*@/gi

export const stripCredentials = (config: string): string =>
  config.replace(CREDENTIAL_SETTING_PATTERN, '$1').replace(URL_CREDENTIALS_PATTERN, '')

export const tryReadConfig = (path: string): string | undefined =>
  attempt(() => readSmallFile(path, MAX_CONFIG_MEGABYTES).text)

export class ConfigCopies {
  private readonly directory: string
  private readonly host: Host
  private readonly copyPathsByText = new Map<string, string>()
  private readonly cache = new Map<string, { fingerprint: string; copyPath?: string; isChanged?: boolean }>()

  constructor(directory: string, host: Host) {
    this.directory = directory
    this.host = host
  }

  sanitize(text: string): string {
    return this.host.mask(stripCredentials(text))
  }

  /** Returns the path of a file that contains `text`. The same text has the same path, so that mounts remain valid. */
  store(text: string): string {
    return this.copyPathsByText.getOrInsertComputed(text, () => {
      const copyPath = join(this.directory, `config-${this.copyPathsByText.size}`)
      writeFileSync(copyPath, text)
      return copyPath
    })
  }

  private getCopy(configPath: string): { copyPath?: string; isChanged?: boolean } {
    const fingerprint = stamp(configPath)
    const cacheEntry = this.cache.get(configPath)
    if (cacheEntry?.fingerprint === fingerprint) return cacheEntry
    const text = fingerprint ? tryReadConfig(configPath) : undefined
    const sanitizedText = this.sanitize(text ?? '')
    const copy = text === undefined ? {} : { copyPath: this.store(sanitizedText), isChanged: sanitizedText !== text }
    this.cache.set(configPath, { fingerprint, ...copy })
    return copy
  }

  /** For a file that is not otherwise visible. Returns nothing if `configPath` cannot be read. */
  provide(configPath: string, sandboxPath = configPath): Replacement[] {
    const { copyPath } = this.getCopy(configPath)
    return copyPath ? [{ path: sandboxPath, source: copyPath }] : []
  }

  /** For a visible file. Returns nothing if it contains no credentials. */
  replaceIfSensitive(configPath: string): Replacement[] {
    return this.getCopy(configPath).isChanged ? this.provide(configPath, resolveRealPath(configPath)) : []
  }
}
