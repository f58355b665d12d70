// Creates the `Host` for tool files, and tracks the dependencies that a file reads through it.

import { dirname } from 'node:path'
import type { Host } from '../api/host.ts'
import { loadAgents } from '../config/agents.ts'
import { type Config, listLayerDirectories } from '../config/config.ts'
import { maskToolOutput, registerIfSecret, registerSecret } from '../config/secrets.ts'
import { findTrustedServersFile } from '../config/trust.ts'
import { paths } from '../lib/files/app-paths.ts'
import { stamp } from '../lib/files/read.ts'
import { parseFrontMatter } from '../lib/formats/front-matter.ts'
import { sha256 } from '../lib/hash.ts'
import { onExit } from '../lib/process/exit.ts'
import { sendHttpRequest } from '../providers/http.ts'

/** A cache dependency, such as `file:PATH`, `env:NAME`, `folders:KIND`, `settings` or `before:TIME`. */
export type Dependency = string

export function computeDependencyFingerprint(dependency: Dependency, config: Config): string {
  const [kind] = dependency.split(':', 1)
  const target = dependency.slice(dependency.indexOf(':') + 1)
  if (kind === 'file') return stamp(target)
  if (kind === 'folders') return listLayerDirectories(config, target).join()
  if (kind === 'settings')
    return config.files.map(stamp).join() + (config.addedServers ? sha256(JSON.stringify(config.addedServers)) : '')
  if (kind === 'before') return String(Date.now() < Number(target))
  if (kind === 'workspace') return config.workspace
  if (kind === 'projectRoot') return config.projectRoot
  if (kind === 'servers') return config.projectServersFile ? stamp(config.projectServersFile) : ''
  // The value may be a secret, so the cache stores only its hash.
  const value = config.env.peek(target)
  // PATH is not hashed, because every run checks it and would have to load `node:crypto`.
  return value && target !== 'PATH' ? sha256(value) : (value ?? '')
}

export interface HostOptions {
  warn(message: string): void
  onDependency?(dependency: Dependency): void
  refresh?: boolean
}

export function createHost(config: Config, { warn, onDependency = () => {}, refresh = false }: HostOptions): Host {
  const { state, cache, packages } = paths
  return {
    get workspace() {
      onDependency('workspace')
      return config.workspace
    },
    get projectRoot() {
      onDependency('projectRoot')
      return config.projectRoot
    },
    get settings() {
      onDependency('settings')
      return config.settings
    },
    paths: {
      ...{ config: paths.config, state, cache, packages, project: config.project },
      // A command such as `git pull` may have changed the file since the run started.
      get projectServers() {
        onDependency('servers')
        return config.projectServersFile && findTrustedServersFile(dirname(config.projectServersFile))
      },
    },
    refresh,
    env(name) {
      onDependency(`env:${name}`)
      return config.env.get(name)
    },
    expand(text) {
      for (const [, name] of text.matchAll(/\$\{(\w+)/g)) onDependency(`env:${name}`)
      return config.env.expand(text)
    },
    folders(kind) {
      onDependency(`folders:${kind}`)
      return listLayerDirectories(config, kind)
    },
    agents() {
      onDependency('folders:agents')
      return loadAgents(config, warn, (path) => onDependency(`file:${path}`))
    },
    async request(url, options) {
      const body = await sendHttpRequest(url, options)
      return { status: body.statusCode ?? 0, headers: body.headers, body }
    },
    dependOn: (path) => onDependency(`file:${path}`),
    recheckAfter: (seconds) => onDependency(`before:${Date.now() + seconds * 1000}`),
    frontMatter: parseFrontMatter,
    mask: maskToolOutput,
    addSecret: (text, name) => (name === undefined ? registerSecret('TOKEN', text) : registerIfSecret(name, text)),
    warn,
    onExit,
  }
}
