// Validates a package: reports invalid files, symlinks that escape it, and name conflicts.
import { existsSync, readlinkSync, realpathSync } from 'node:fs'
import { dirname, isAbsolute, join, relative } from 'node:path'
import type { Host } from 'pipechat'
import { isInside, serversIn, serversOf, skillFolders, skillsIn } from 'pipechat/kit'
import {
  listVisiblePaths,
  type PackageContents,
  type PackageItem,
  readPackageContents,
  toSkillItems,
} from './contents.ts'
import { listPackageFiles } from './store.ts'

/** `replacedDirectory` is the installed version of the package, whose names do not count as conflicts. */
export async function validatePackage(
  directory: string,
  replacedDirectory: string,
  host: Host,
): Promise<PackageContents> {
  // Validate symlinks first, so that no file is read through an invalid one.
  const linkErrors = validateSymlinks(directory)
  if (linkErrors.length) return { items: [], problems: linkErrors }

  const { items, problems } = await readPackageContents(directory, host)
  if (!items.length && !problems.length)
    problems.push('it has no tools/, skills/, prompts/, agents/, widgets/ or mcpServers')
  const getItemKey = ({ kind, name }: PackageItem) => `${kind} ${name}`
  const ownerByKey = new Map(
    (await listOtherItems(replacedDirectory, host)).map((item) => [getItemKey(item), item.file]),
  )
  for (const item of items) {
    const file = relative(directory, item.file)
    const owner = ownerByKey.get(getItemKey(item))
    if (owner) problems.push(`${file}: the ${item.kind} name "${item.name}" conflicts with ${owner}`)
    else ownerByKey.set(getItemKey(item), file)
  }
  return { items, problems }
}

function validateSymlinks(directory: string): string[] {
  const realDirectory = realpathSync.native(directory)
  const isInternalLink = (link: string) =>
    !isAbsolute(readlinkSync(link)) && existsSync(link) && isInside(realDirectory, realpathSync.native(link))
  return listPackageFiles(directory)
    .filter(({ path, stats }) => stats.isSymbolicLink() && !isInternalLink(join(directory, path)))
    .map(({ path }) => `${path}: a symlink must be relative and resolve to a path inside the package`)
}

async function listOtherItems(excludedDirectory: string, host: Host): Promise<PackageItem[]> {
  const { config, packages, project } = host.paths
  const populatedLayers = ['tools', 'skills', 'prompts', 'agents', 'widgets'].flatMap((kind) =>
    host.folders(kind).map(dirname),
  )
  const layers = new Set([...populatedLayers, ...listVisiblePaths(packages), config, project ?? config])
  const otherLayers = [...layers].filter((layer) => layer !== excludedDirectory)
  const contents = await Promise.all(otherLayers.map((layer) => readPackageContents(layer, host)))

  // `host.settings` also includes servers from a config file outside these directories.
  const excludedServers = await serversIn(excludedDirectory).catch(() => ({}))
  const servers = Object.keys(serversOf(host.settings))
    .filter((name) => !Object.hasOwn(excludedServers, name))
    .map((name): PackageItem => ({ kind: 'server', name, file: 'your configuration' }))

  const externalSkillDirectories = skillFolders(host).filter((directory) => !layers.has(dirname(directory)))
  return [
    ...servers,
    ...contents.flatMap(({ items }) => items),
    ...toSkillItems(await skillsIn(externalSkillDirectories, host)),
  ]
}
